# From the repository's root: conda env create -f environment.yml
name: advbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pip
  - pip:
      - -e .[book]
