site_name: vlnkit
site_description: Vision-and-language navigation with PyTorch Lightning, without a simulator
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  /*.py
  __pycache__
not_in_nav: |
  examples/
  LICENSE.md
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, examples, vlnkit]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: README.md
  - Glossary: glossary.md
  - Running:
      - Data: data.md
      - Tasks: tasks.md
      - Recipes: recipes.md
      - Training: training.md
      - Scores: metrics.md
      - Tables: tables.md
      - Pictures: pictures.md
      - Sharing models: sharing.md
  - Other agents:
      - Running any agent: environment.md
      - Coming from DUET: duet.md
      - Code that imports MatterSim: mattersim.md
  - Methods:
      - The follower: follower.md
      - The speaker: speaker.md
      - Generating data: augment.md
      - Perception: perception.md
  - Notebooks:
      - A first policy: examples/first_policy.ipynb.md
      - Train an agent: examples/train_an_agent.ipynb.md
      - Close the loop: examples/close_the_loop.ipynb.md
      - Try an idea: examples/try_an_idea.ipynb.md
  - Figures:
      - Results: results.md
      - Performance: performance.md
  - Building on it:
      - Extending: extending.md
      - Architecture: architecture.md
      - API: api.md
      - Contributing: CONTRIBUTING.md
      - Changelog: CHANGELOG.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:  # the way to display an equation that GitHub reads too
        - name: math
          class: arithmatex
          format: !!python/object/apply:pymdownx.arithmatex.arithmatex_fenced_format {kwds: {mode: generic}}

extra_css: [style.css]
extra:
  run_notebooks: !ENV [RUN_NOTEBOOKS, true]
  polyfills: ["search.js?replaces=iframe-worker"]  # without that word, the offline plugin adds a script from unpkg.com
