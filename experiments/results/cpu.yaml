# The whole recipe on the official games, on two cores. Settings were chosen on `holdout` alone.
extends: tiny
env: alfworld
holdout: 200
split: [holdout, valid_seen, valid_unseen]
stages:
  # Each game twice, since the teacher's slips and commits differ between plays.
  collect: {repeats: 2}
  # A model that can already copy names needs far less SFT.
  init: {copying: 100}
  sft: {epochs: 1, learning_rate: 5e-3, weight_decay: 0.02}
  grpo:
    updates: 48
    games: 16
    group: 8
    # Nearly every win is shorter, and the lost episodes would take most of the time.
    max_steps: 40
    validate_every: 16
    select: best
    log_groups: 2
  # It wins nothing, slowly, so it plays only the held-out games.
  evaluate-untrained: {split: holdout}
