# The whole recipe on WebShop, for two cores. It has been run at a tiny size only, so its sizes are untuned.
extends: tiny
env: webshop
method:
  # The model sees no page text. A product's options still show, as its admissible commands.
  prompt:
    commands: listed
    hide: ["click[back", "click[description]", "click[features]", "click[reviews]"]
    focus: []
    early: []
# A search copies most of the goal.
policy: {max_tokens: 96}
roles: {teacher: {name: scripted, teacher: webshop}}
max_steps: 15
holdout: 200
# Choose settings with split=holdout.
split: test
workers: 64
stages:
  collect: {limit: 3000}
  sft: {epochs: 2, weight_decay: 0.02, micro_batch: 8}
  grpo: {updates: 30, games: 8, group: 8, micro_batch: 16, validate_every: 10, select: best, log_groups: 2}
  evaluate-untrained: null
