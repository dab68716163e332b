format: jb-book
root: book/index
parts:
  - caption: Detection
    chapters:
      - file: book/detection/adversarial_vae
  - caption: Reference
    chapters:
      - file: book/reference/parameters
      - file: book/reference/api
      - file: book/reference/models
      - file: book/reference/performance
      - file: book/reference/references
      - file: book/reference/contributing
