version: 1
env:
  name: alfworld
  games: generated
  engine: fast
  data: null
  game_seed: 0
  train_games: 6
  valid_games: 6
  max_receptacles: 5
  max_objects: 4
method:
  name: bpe
  mode: inline
  belief:
    name: belief
  progress:
    name: progress
    capacity: 8
  experience:
    name: experience
    consolidator:
      name: rules
      alike: 0.7
    top: 3
    places: 4
    capacity: 80
    protected_after: 3
    categories:
    - search_priorities
    - task_specific_skills
    - general_skills
    - common_mistakes
    background: false
  free_calls: 0
  batch: 32
  prompt:
    instructions: false
    steps: true
    history: 10
    results: 2
    words: null
    commands: folded
    hide:
    - help
    focus: []
    early: []
    reasoning: true
policy:
  name: scripted
  teacher: null
roles: {}
reward: {}
split: null
task: null
limit: 2
repeats: 1
holdout: 0
max_steps: 30
repair: false
seed: 0
against: null
out: null
shared: comparison/shared
workers: 16
processes: 16
isolate: null
timeout: 120.0
max_dollars: null
cache: null
trackers: {}
report: false
memory: null
stages:
  evaluate-valid_unseen:
    name: evaluate
    role: actor
    learn: null
    batch: null
    max_errors: 0
    split: valid_unseen
    against: null
provenance:
  plugins:
    evoh: 0.1.0+src
    alfworld: 0.1.0+src
    baselines: 0.1.0+src
    bpe: 0.1.0+src
    llm: 0.1.0+src
    report: 0.1.0+src
    rewards: 0.1.0+src
    train: 0.1.0+src
    twx: 0.1.0+src
  data: generated-1-b596ad0a
  files: {}
