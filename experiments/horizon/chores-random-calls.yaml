# SFT teaches how to call `track`, from a teacher that calls it at random. GRPO, on the paper's reward, must teach when.
extends: chores-small
env: {chores: 4}
roles: {teacher: {teacher: {random_calls: 0.2}}}
reward:
  success: {weight: 10}
  efficiency: {weight: 1}
  diversity: {weight: 0.5, schedule: cosine}
  spam: {weight: -0.1}
  format: {weight: -0.1}
  # Only measured, for the report's curves.
  used-calls: {weight: 0}
stages:
  collect: {limit: 700, env: {chores: [2, 4]}}
  grpo:
    weights: sft
    updates: 30
    games: 6
    group: 6
    mini_batch: 256
    micro_batch: 64
    optimizer: muon
    learning_rate: 5e-4
    schedule: linear
    kl: 0
    skip_flat_groups: true
  evaluate-sft: {name: evaluate, weights: sft}
  evaluate: {weights: grpo}
