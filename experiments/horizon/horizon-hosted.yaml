# `horizon` for a hosted model, by prompt alone. It has been checked by dry run only.
# 25 steps a chore is a guess. Choose it on `holdout` first.
splits: [valid_seen, valid_unseen]
seeds: [0, 1, 2]
reference: control
# A guard, far below what the whole table costs. See --dry-run, then raise it.
max_dollars: 20
settings:
  max_steps: 25
rows:
  harness:
    extends: base-claude
    label: Harness
    method.belief: &belief {name: alfworld, capacity: 200}
    grid: &horizons {stages.evaluate.env.chores: [1, 2, 4, 8]}
  control: &control
    extends: base-claude
    label: No harness
    method.mode: env_only
    stages: {collect: null, evaluate: {memory: null}}
    grid: *horizons
  always-on: {extends: base-claude, label: Stores always on, method: {mode: always_on, belief: *belief}, grid: *horizons}
  full-history:
    <<: *control
    label: Full history
    method.prompt: {layout: conversation, compact_at: 1000000}
