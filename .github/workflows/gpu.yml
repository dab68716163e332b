# Off until the repository variable GPU_RUNNER holds the label of a runner with an NVIDIA GPU.
# Pull requests do not trigger it, so that no stranger's code runs on that machine.
name: Pages on a GPU

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gpu:
    if: vars.GPU_RUNNER != ''
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: make setup EXTRA=gpu
      - name: Fail if TensorFlow sees no GPU
        run: .venv/bin/python -c "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')"
      - name: Execute every page with papermill
        run: make book
      - name: Check every page with nbval
        run: make test-pages
