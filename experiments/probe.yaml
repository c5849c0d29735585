# The whole recipe on the probes, with a two-layer model trained from scratch. Settings were chosen on `holdout` alone.
extends: recipe
# The prompt shows one recent action, so one command is enough to push a fact out of it.
env: {name: probe, gap: 1}
method:
  experience: {name: experience, categories: [search_priorities], consolidator: latest}
  prompt: {instructions: false, steps: false, history: 1, results: 0, hide: [open, return], reasoning: false}
policy: {name: transformers, temperature: 0.4, max_tokens: 6}
roles: {teacher: {name: scripted, teacher: {name: probe, call_rate: 0.5}}}
max_steps: 8
workers: 512
stages:
  collect: {limit: 1500, env.drift: 288}
  init: {episodes: collect, width: 48, layers: 2, heads: 4, phrases: 40}
  sft: {weights: init, wins_only: false, steps: 300, batch: 32, micro_batch: 32, optimizer: muon, learning_rate: 8e-3, schedule: linear}
  grpo:
    updates: 60
    games: 18
    group: 8
    kl: 0
    optimizer: muon
    learning_rate: 2e-3
    schedule: linear
    skip_flat_groups: true
    micro_batch: 256
    save_every: 50
    log_groups: 1
  evaluate-untrained: null
