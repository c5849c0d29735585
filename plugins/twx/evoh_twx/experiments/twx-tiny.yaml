# The EvoHarness-RL recipe on Coin Collector: a tiny policy from scratch, taught from the gold paths. No key, no download.
extends: recipe
env:
  name: twx
  games: coin
  coin: {num_locations: 7, include_doors: false}
  # A student that never sees a dead end cannot leave one.
  detours: true
# In one process, all live episodes share one JVM and one batch of the model.
isolate: false
workers: 64
max_steps: 20
split: dev
limit: 100
method:
  experience: {categories: [general_skills], top: 1}
  prompt: {instructions: false, steps: false, history: 3, results: 0, words: 5, hide: [inventory, look], reasoning: false}
policy: {name: transformers, max_tokens: 12, threads: 1}
roles:
  teacher: scripted
stages:
  collect: {limit: 400}
  init: {episodes: collect, width: 64, layers: 2}
  sft: {weights: init, optimizer: muon, learning_rate: 0.003, schedule: linear, steps: 400, batch: 32, micro_batch: 32}
  grpo: {updates: 10, games: 8, group: 6, optimizer: muon, learning_rate: 0.0003, kl: 0, micro_batch: 64}
  evaluate-teacher: {name: evaluate, role: teacher, memory: collect}
  evaluate-untrained: {weights: init}
  evaluate: {against: evaluate-sft}
