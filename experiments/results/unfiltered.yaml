# The tiny policy in the paper's regime: few demonstrations, and no filter that picks the object for it.
# Settings were chosen on `holdout` alone.
extends: tiny
env: alfworld
holdout: 200
split: [holdout, valid_seen, valid_unseen]
method: {prompt: {focus: [], reasoning: true}}
policy: {max_tokens: 16}
# With no filter, the model must find its object in a list. It learns that only if it can copy, and names the object first.
roles: {teacher: {teacher: {thoughts: lookup}}}
stages:
  collect: {limit: 200, max_steps: 70}
  init: {copying: 100}
  sft: {epochs: 12, learning_rate: 5e-3, weight_decay: 0.05}
  grpo:
    updates: 200
    games: 16
    group: 4
    max_steps: 30
    mini_batch: 64
    # At 8e-4 the policy forgets about as much as it learns.
    learning_rate: 3e-4
    kl: 0
    # The reward terms are the paper's. These three options for a weak policy are not.
    advantage: {name: episode, scale: false}
    skip_lost_groups: true
    stop_on_loop: true
    log_groups: 2
  evaluate-teacher: null
  evaluate-untrained: null
