site_name: dgnn_fast
site_description: Fast learning on graphs that change over time
use_directory_urls: false
exclude_docs: "*.py"
extra_css: [tables.css]
watch: [dgnn_fast]

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight: { extend_pygments_lang: [{ name: console, lang: bash }] }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - install.md
      - Tutorial: tutorial.md
      - choosing.md
      - glossary.md
  - Your data:
      - data.md
      - cli.md
      - runs.md
      - live.md
  - Tasks:
      - models.md
      - labels.md
      - snapshots.md
      - detect.md
  - Your model:
      - own-model.md
      - ops.md
      - pair-history.md
      - pyg.md
      - evaluation.md
  - Figures:
      - accuracy.md
      - benchmarks.md
      - scaling.md
  - Internals:
      - gpu.md
      - architecture.md
  - API reference:
      - dgnn_fast: reference/index.md
      - reference/data.md
      - reference/models.md
      - reference/nn.md
      - reference/ops.md
      - reference/pyg.md
      - reference/testing.md
