# The tiny policy in the paper's regime: few demonstrations, and no filter that picks the object for it.
# It has not been run at this size, and its GRPO settings are not tuned. Tune them with split=holdout.
extends: tiny
env: alfworld
holdout: 200
split: [holdout, valid_seen, valid_unseen]
method: {prompt: {focus: []}}
stages:
  collect: {limit: 500, max_steps: 70}
  sft: {epochs: 6, weight_decay: 0.05}
  grpo:
    updates: 180
    games: 8
    group: 8
    max_steps: 30
    mini_batch: 256
    learning_rate: 8e-4
    kl: 0
    validate_every: 15
    select: best
    log_groups: 2
  evaluate-untrained: null
