# Where the harness pays: each row is trained once for each seed, on a mix of horizons, and scored at four.
note: A tiny policy, trained from scratch on a scripted teacher's play. It says little about a large model.
splits: [valid_seen, valid_unseen]
seeds: [0, 1, 2, 3, 4]
reference: control
rows:
  harness:
    extends: chores
    label: Harness
    grid: &horizons {stages.evaluate.env.chores: [1, 2, 4, 8]}
  control: {extends: chores, label: No harness, method.mode: env_only, grid: *horizons}
  always-on: {extends: chores, label: Belief always on, method.mode: always_on, seeds: [0, 1, 2], grid: *horizons}
  full-history:
    extends: chores-full-history
    label: Full history
    seeds: [0, 1, 2]
    grid: *horizons
  # The harness's own models, whose `track` answers nothing.
  emptied:
    extends: chores
    label: Belief emptied
    stages.evaluate.method.emptied: [belief]
    grid: {stages.evaluate.env.chores: [8]}
