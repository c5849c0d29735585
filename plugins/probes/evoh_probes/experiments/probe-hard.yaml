# The recipe on the three hard probes, mixed, with a two-layer model trained from scratch and the paper's reward.
extends: recipe
env: probe-hard
method:
  experience: null
  extra_stores: {transcript: transcript}
  prompt: {instructions: false, steps: false, history: 1, results: 0, hide: [open, return], reasoning: false}
policy: {name: transformers, temperature: 0.4, max_tokens: 4}
roles: {teacher: {name: scripted, teacher: {name: probe, call_rate: 0.5}}}
max_steps: 7
workers: 512
stages:
  collect: {max_steps: 12}
  init: {episodes: collect, width: 48, layers: 2, phrases: 96}
  sft:
    weights: init
    wins_only: false
    steps: 200
    batch: 64
    micro_batch: 64
    optimizer: muon
    learning_rate: 1.2e-2
    schedule: linear
  grpo:
    memory: null
    updates: 20
    games: 12
    group: 8
    kl: 0
    optimizer: muon
    learning_rate: 3e-3
    schedule: linear
    skip_flat_groups: true
    micro_batch: 256
    save_every: 100
    log_groups: 2
  evaluate-untrained: null
  evaluate-sft: {memory: null}
  evaluate: {memory: null, against: evaluate-sft}
