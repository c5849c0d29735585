# The whole recipe on the three probes, mixed, with a two-layer model trained from scratch. env.needs=belief picks one.
# Settings were chosen on `holdout` alone. It does not extend `recipe` because it has stages between that file's.
env: {name: probe, gap: 1, train_games: 3000}
method:
  name: bpe
  experience: {name: experience, categories: [search_priorities], consolidator: latest}
  # One recent action is shown, so the gap of one command pushes a fact out. The four choices never vary.
  prompt: {instructions: false, steps: false, history: 1, results: 0, hide: [open, return]}
policy: {name: transformers, temperature: 0.4, max_tokens: 6}
roles: {teacher: {name: scripted, teacher: {name: probe, call_rate: 0.6}}}
reward:
  success: {weight: 10}
  efficiency: {weight: 1}
  diversity: {weight: 0.5, schedule: cosine}
  spam: {weight: -0.1}
  format: {weight: -0.1}
max_steps: 6
workers: 512
stages:
  collect: {limit: 1500, env.drift: 192}
  init: {episodes: collect, width: 48, layers: 2, phrases: 96}
  sft:
    episodes: collect
    weights: init
    # Among wins alone the calls would no longer be random, and SFT would teach some of when to call.
    wins_only: false
    steps: 300
    batch: 64
    micro_batch: 64
    optimizer: muon
    learning_rate: 1.2e-2
    schedule: linear
  grpo:
    weights: sft
    memory: collect
    # The things move every 16 updates, so the weights cannot learn where they are.
    env.drift: 192
    shuffle: false
    updates: 70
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
  # The things move once more, to where the test has them. Each policy plays training games there to update its bank.
  refresh-sft: {name: collect, role: actor, weights: sft, memory: collect, limit: 192, batch: 96}
  refresh: {name: collect, role: actor, weights: grpo, memory: grpo, limit: 192, batch: 96}
  evaluate-sft: {name: evaluate, weights: sft, memory: refresh-sft}
  evaluate: {weights: grpo, memory: refresh, against: evaluate-sft}
