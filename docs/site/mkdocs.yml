# Build with: mkdocs build --strict -f docs/site/mkdocs.yml
site_name: Stepframe
docs_dir: ..
site_dir: ../../site
exclude_docs: /site/
use_directory_urls: false  # so that the built pages open from disk
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from a CDN
hooks: [hooks.py]

# hooks.py adds any page that is missing here, and a reference page for each public module.
nav:
  - index.md
  - tutorial.md
  - Agents:
      - agents.md
      - tools.md
      - provider-tools.md
      - hooks.md
      - schemas.md
      - approvals.md
      - sub-agents.md
      - providers.md
  - Conversations:
      - history.md
      - context.md
      - sessions.md
      - format.md
  - Data:
      - files.md
      - tables.md
      - analysis.md
      - citations.md
      - batch.md
      - experiments.md
  - Integrations:
      - mcp.md
      - tracing.md
      - display.md
      - web.md
  - More:
      - examples.md
      - migrating.md
      - performance.md
      - contributing.md
      - changelog.md

validation:
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../../src]
          options:
            heading_level: 1
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            filters: ["!^_", "^__init__$"]
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_signature_annotations: true
            docstring_section_style: list
