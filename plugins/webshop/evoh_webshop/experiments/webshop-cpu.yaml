# The whole recipe on WebShop, in minutes on one core. docs/results.md has what it learns.
extends: tiny
# The paper's split, in which the test's products are in training too. The default one has too few goals for `collect`.
env: {name: webshop, split_by: goal}
method:
  # A search prior is about as long as the rest of the prompt, so a recall shows one.
  experience: {top: 1, places: 1}
  # The model sees no page text, but all admissible commands: the results' ids in order, or the product's options.
  prompt: {history: 2, commands: listed, hide: [], focus: [], early: []}
# A search copies most of the goal.
policy: {max_tokens: 96}
roles: {teacher: {name: scripted, teacher: {name: webshop, slip_rate: 0.05}}}
max_steps: 15
holdout: 200
# Choose settings with split=holdout.
split: test
stages:
  collect: {limit: 2500}
  init: {copying: 100}
  sft: {epochs: 1, learning_rate: 5e-3, weight_decay: 0.02, batch: 16, micro_batch: 16}
  grpo:
    updates: 10
    games: 8
    group: 8
    mini_batch: 256
    micro_batch: 32
    learning_rate: 5e-4
    kl: 0
    stop_on_loop: true
    skip_lost_groups: true
    log_groups: 1
  evaluate-untrained: null
