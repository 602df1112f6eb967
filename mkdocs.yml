site_name: peerfuse
site_description: Fuse the predictions of black-box models across sites, with no shared data and no server
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages also open from a disk
exclude_docs: "*.py"
hooks: [docs/theme/source_pages.py]
extra_css: [theme/manual.css]
extra:
  generator: false

theme:
  name: material
  font: false # the default ones come from the network
  logo: theme/icon.svg
  favicon: theme/icon.svg
  palette:
    primary: white
    accent: blue
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
not_in_nav: source/

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - md_in_html
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.links]
          options:
            extensions: [docs/theme/docstrings.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            line_length: 88
            members: false
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/fuse.md
      - tutorials/break.md
      - tutorials/study.md
      - tutorials/texts.md
      - tutorials/plugin.md
  - How-to guides:
      - guides/which-command.md
      - guides/models.md
      - guides/tables.md
      - guides/comparing.md
      - guides/texts-and-images.md
      - guides/several-targets.md
      - guides/judging.md
      - guides/one-model.md
      - guides/privacy.md
      - guides/studies.md
      - guides/deploying.md
      - guides/serving.md
      - guides/load.md
      - guides/run-book.md
      - guides/faults.md
      - guides/plugins.md
  - Explanation:
      - explanation/rules.md
      - explanation/calibration.md
      - explanation/surrogates.md
      - explanation/guarantee.md
      - explanation/ethics-board.md
      - explanation/security.md
      - explanation/study-privacy.md
      - explanation/papers.md
      - results.md
      - architecture.md
  - Reference:
      - reference/commands.md
      - reference/swarm-file.md
      - reference/studies.md
      - reference/tables.md
      - reference/outputs.md
      - reference/rules.md
      - reference/http.md
      - reference/monitoring.md
      - reference/formats.md
      - reference/upgrading.md
  - Python API:
      - reference/api/swarms.md
      - reference/api/results.md
      - reference/api/studies.md
      - reference/api/plugins.md
