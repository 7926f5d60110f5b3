site_name: tensoralg
theme: readthedocs
strict: true
hooks: [docs/root_pages.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, tensoralg]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            members: false
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - README.md
  - Guides:
      - guides/first-steps.md
      - guides/coupled-cluster.md
      - guides/tensor-network.md
      - guides/layer.md
      - guides/slow-calls.md
  - Look-up:
      - reference.md
      - migrating.md
      - api.md
      - memory.md
      - jit.md
      - primitives.md
      - decompositions.md
      - blocks.md
      - pytorch.md
      - jax.md
      - integrations.md
      - cli.md
      - performance.md
  - Project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
