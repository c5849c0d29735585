site_name: evoh
site_description: Train and compare long-horizon LLM agents
strict: true

theme:
  name: readthedocs
  highlightjs: false # The theme would fetch it from a CDN.

hooks: [docs/repository_links.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - tutorial.md
      - glossary.md
  - Use:
      - running.md
      - preflight.md
      - method.md
      - training.md
      - Local models: local-models.md
      - checkpoints.md
      - run-the-paper.md
      - models.md
      - alfworld.md
      - webshop.md
      - probes.md
      - comparing.md
      - baselines.md
      - reports.md
      - data.md
  - Extend:
      - plugins.md
      - reward-terms.md
      - reward-sorts.md
      - advantages.md
      - methods.md
      - stores.md
      - tool-stores.md
      - roles.md
      - stages.md
      - adapters.md
      - tools.md
      - long-episodes.md
      - mcp-tools.md
      - own-agent.md
      - serve.md
      - bank.md
  - Look up:
      - reference.md
      - api.md
      - architecture.md
      - results.md
      - performance.md
