# A tiny policy learns several chores in one official room, by SFT and a round of DAgger. `horizon` compares its variants.
# Its settings were chosen on `holdout`.
env: {name: alfworld, chores: 8}
holdout: 200
split: [valid_seen, valid_unseen]
# For each chore: the fewest with which the teacher that reads the full history does 8 chores in 90% of `holdout`.
max_steps: 10
method:
  name: bpe
  # When chores are told in turn, the teacher finds no use for Progress, and little for Experience: see `horizon-teacher`.
  progress: null
  experience: null
  belief: {name: alfworld, answers: brief, capacity: 200}
  prompt:
    instructions: false
    steps: false
    history: 4
    results: 0
    words: 0
    commands: folded
    hide: [help, look, inventory, close, slice]
    focus: [take]
    early: [go]
    reasoning: false
policy: {name: transformers, temperature: 0.4, max_tokens: 12}
roles:
  teacher:
    name: scripted
    # Its window is that of the prompt above.
    teacher: {name: alfworld-chores, history: 4, results: 0, slip_rate: 0.06}
workers: 256
stages:
  collect: {limit: 900, env: {chores: [1, 2, 4, 8]}, max_steps: 40}
  # A few games in which `track` answers nothing, so that the row with Belief emptied measures the store, and not surprise.
  collect-emptied: {name: collect, limit: 30, env: {chores: 4}, max_steps: 40, method: {emptied: [belief]}}
  init: {episodes: [collect, collect-emptied], width: 64, copying: 100}
  sft: &sft
    name: sft
    episodes: [collect, collect-emptied]
    weights: init
    optimizer: muon
    learning_rate: 6e-3
    weight_decay: 0.03
    schedule: linear
    warmup: 0.03
    batch: 32
    micro_batch: 32
  dagger: {weights: sft, limit: 350, env: {chores: [2, 4, 8]}, max_steps: 12, roles: {teacher: {teacher: {slip_rate: 0}}}}
  sft-dagger: {<<: *sft, episodes: [dagger, collect-emptied], weights: sft, learning_rate: 2.5e-3}
  # Places for the stages of the experiments that extend this one.
  collect-long: null
  sft-long: null
  grpo: null
  evaluate-sft: null
  evaluate: {weights: sft-dagger}
