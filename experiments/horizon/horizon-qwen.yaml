# `horizon` for Qwen3-8B, with the paper's training. It has been checked by dry run only.
# 25 steps a chore is a guess. Choose it on `holdout`, with the untrained model, before you train.
splits: [valid_seen, valid_unseen]
seeds: [0, 1, 2]
reference: control
# A guard, far below what the teacher costs. See --dry-run, then raise it.
max_dollars: 20
settings:
  env: {name: alfworld, chores: [1, 2, 4, 8]}
  max_steps: 25
  method: {belief: {capacity: 200}}
rows:
  harness:
    extends: paper
    label: Harness
    grid: &horizons {stages.evaluate.env.chores: [1, 2, 4, 8]}
  control: {extends: paper, label: No harness, method.mode: env_only, roles.consolidator: null, grid: *horizons}
  always-on: {extends: paper, label: Stores always on, method.mode: always_on, grid: *horizons}
  full-history:
    extends: paper
    label: Full history
    method: {mode: env_only, prompt: {layout: conversation, compact_at: 1000000}}
    roles.consolidator: null
    policy.max_prompt_tokens: 32000
    grid: *horizons
