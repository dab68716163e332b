name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - uses: actions/cache@v6
        with:
          path: _build/data
          key: data-${{ hashFiles('data/checksums.json', 'data/imagenet/photos.csv') }}
      - run: bash .ci/run
      - run: ADVBOOK_DATA=$PWD/_build/data ADVBOOK_NO_SKIPS=1 make test-slow
