# The whole recipe on the official games, on two cores. Settings were chosen on `holdout` alone.
extends: tiny
env: alfworld
holdout: 200
split: [holdout, valid_seen, valid_unseen]
stages:
  # Each game twice, since the teacher's slips and commits differ between plays.
  collect: {repeats: 2}
  sft: {epochs: 2, weight_decay: 0.02}
  grpo: {updates: 60, games: 16, group: 8}
