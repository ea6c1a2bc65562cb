# The manual's site. `make docs` builds it into site/.
site_name: uavsim
use_directory_urls: false  # so that the site also works from a file:// address

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs]

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight: { extend_pygments_lang: [{ name: console, lang: bash }] }
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

plugins:
  - offline
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/generate/field_comments.py]
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Tutorials:
      - tutorials/solver.md
      - tutorials/controller.md
  - How-to guides:
      - Describe a swarm:
          - how-to/scenarios.md
          - how-to/flights.md
          - how-to/terrain.md
          - how-to/channel.md
          - how-to/networks.md
          - how-to/hardware.md
      - Run a workload:
          - how-to/parallel.md
          - how-to/accuracy.md
          - how-to/deployment.md
          - how-to/llm.md
          - how-to/transformers.md
          - how-to/edge.md
          - how-to/federated.md
          - how-to/split.md
          - how-to/staged.md
      - Add your algorithm:
          - how-to/solver.md
          - how-to/controller.md
          - how-to/environments.md
          - how-to/processes.md
          - how-to/mission.md
      - Train:
          - how-to/training.md
          - how-to/policies.md
          - how-to/sensing.md
      - Publish:
          - how-to/studies.md
          - how-to/figures.md
          - how-to/report.md
  - Reference:
      - reference/examples.md
      - reference/commands.md
      - reference/keys.md
      - reference/study-keys.md
      - reference/recipe-keys.md
      - reference/units.md
      - reference/solvers.md
      - reference/results.md
      - reference/flight-files.md
      - reference/problem-files.md
      - Python:
          - reference/python/uavsim.md
          - reference/python/simulation.md
          - reference/python/solvers.md
          - reference/python/control.md
          - reference/python/environments.md
          - reference/python/models.md
          - reference/python/training.md
          - reference/python/plots.md
      - reference/glossary.md
  - Explanation:
      - explanation/model.md
      - explanation/radio.md
      - explanation/energy.md
      - explanation/networks.md
      - explanation/missions.md
      - explanation/solvers.md
      - explanation/validation.md
      - explanation/speed.md
      - explanation/architecture.md
