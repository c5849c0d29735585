# The recipe for a tiny Qwen3 trained from scratch, a scripted teacher and the rule-based consolidator.
# `quickstart` and `cpu` extend it with their games and sizes.
extends: recipe
method:
  # Every token costs time, and this model cannot read prose: it gets the plan, the priors and the commands.
  experience: {name: experience, categories: [search_priorities]}
  prompt:
    instructions: false
    steps: false
    history: 8
    results: 0
    words: 0
    commands: folded
    hide: [help, look, inventory, examine, close]
    focus: [take]
    early: [go]
    reasoning: false
policy: {name: transformers, temperature: 0.4, max_tokens: 12}
# With a few slips in the demonstrations, the student has seen what to do after an invalid turn.
roles: {teacher: {name: scripted, teacher: {name: alfworld, slip_rate: 0.15}}}
workers: 256
stages:
  init: {episodes: collect}
  sft: {weights: init, optimizer: muon, learning_rate: 8e-3, schedule: linear, warmup: 0.03, batch: 32, micro_batch: 32}
  grpo: {optimizer: muon, learning_rate: 1e-3, schedule: linear, skip_flat_groups: true, micro_batch: 64}
  evaluate-teacher: {name: evaluate, policy: scripted, memory: collect}
  evaluate-untrained: {weights: init}
  evaluate: {against: evaluate-sft}
