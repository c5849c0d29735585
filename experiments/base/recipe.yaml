# The shape of EvoHarness-RL, with the paper's reward. Extend it with a policy, a teacher and each stage's sizes.
method:
  name: bpe
  # The paper's bank forgets: a full category evicts its least used entry, and similar lessons replace each other.
  experience: {name: experience, paper_rules: true, capacity: 80}
reward:
  success: {weight: 10}
  efficiency: {weight: 1}
  diversity: {weight: 0.5, schedule: cosine}
  spam: {weight: -0.1}
  format: {weight: -0.1}
stages:
  collect: {}
  # A policy trained from scratch puts its `init` stage here.
  init: null
  sft: {episodes: collect}
  grpo: {weights: sft, memory: collect}
  evaluate-teacher: null
  evaluate-untrained: {name: evaluate, memory: collect}
  evaluate-sft: {name: evaluate, weights: sft, memory: collect}
  evaluate: {weights: grpo, memory: grpo}
