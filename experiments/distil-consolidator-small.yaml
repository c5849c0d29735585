# The stages of `distil-consolidator`, in minutes on two cores, with no download, key or GPU. It shows the machinery:
# the games are generated, the teacher is a script that only reorders search priors, and the student is a tiny model.
env: {name: alfworld, games: generated}
method:
  name: bpe
  batch: 1
  experience: {consolidator: {name: model, entries: 1, rebuild_every: null}, paper_rules: true}
policy: scripted
roles: {consolidator: stand-in-consolidator}
max_steps: 30
stages:
  collect: {limit: 600}
  reference: {name: evaluate, role: teacher, split: valid_seen, memory: collect, learn: true}
  init: {role: consolidator, episodes: collect, width: 64, layers: 2}
  sft:
    role: consolidator
    calls: [consolidator]
    episodes: collect
    weights: init
    roles.consolidator: &student {name: transformers, temperature: 0, max_tokens: 48}
    optimizer: muon
    learning_rate: 8e-3
    schedule: linear
    steps: 300
    batch: 8
    micro_batch: 8
  agreement-untrained: {name: agreement, episodes: reference, weights: init, roles.consolidator: *student}
  agreement: {episodes: reference, weights: sft, roles.consolidator: *student}
