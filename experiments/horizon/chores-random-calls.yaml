# SFT teaches how to call `track`, from a teacher that calls it at random. GRPO, on the paper's reward, must teach when.
extends: chores-small
env: {chores: 4}
# With 10 steps a chore this student seldom wins, and a group of losses teaches it only to cut its calls.
max_steps: 14
# At 1.0 most losses are slips. GRPO then sharpens the policy, and every rare action fades, useful calls included.
policy: {temperature: 0.5}
# From rarer calls, GRPO cuts them all before it has told the useful ones apart.
roles: {teacher: {teacher: {random_calls: 0.45}}}
reward:
  success: {weight: 10}
  efficiency: {weight: 1}
  diversity: {weight: 0.5, schedule: cosine}
  spam: {weight: -0.1}
  format: {weight: -0.1}
  # Only measured, for the report's curves: `track` said where a thing is, and the agent went there.
  used-calls: {weight: 0, findings_only: true}
stages:
  collect: {limit: 520, env: {chores: [2, 4]}}
  grpo:
    weights: sft
    updates: 40
    games: 3
    group: 8
    temperature: 0.5
    # It compares what followed the same observation, which ties a call to the steps that it saved.
    advantage: gigpo
    mini_batch: 256
    micro_batch: 64
    optimizer: muon
    learning_rate: 3e-4
    schedule: linear
    kl: 0
    skip_flat_groups: true
    skip_lost_groups: true
    log_groups: 1
  evaluate-sft: {name: evaluate, weights: sft}
  evaluate: {weights: grpo}
