# The whole recipe on the official games, on two cores. Settings were chosen on `holdout` alone.
extends: tiny
holdout: 200
split: [holdout, valid_seen, valid_unseen]
stages:
  sft: {epochs: 3}
  grpo: {updates: 60, games: 16, group: 8}
