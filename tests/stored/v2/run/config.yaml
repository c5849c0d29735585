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
      lost_notes: null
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
    max_failed_rounds: 3
    own_notes: null
  free_calls: 0
  batch: 2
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
    calls: text
    layout: turn
    compact_at: 60000
  extra_stores: {}
  hidden: []
  emptied: []
  prefix: ''
policy:
  name: scripted
  teacher: null
roles: {}
reward:
  success:
    name: success
    weight: 10.0
    schedule: constant
    updates: null
split: null
task: null
limit: null
repeats: 1
holdout: 0
max_steps: 30
repair: false
seed: 0
against: null
out: null
shared: null
workers: 1
processes: 16
isolate: null
timeout: 120.0
max_dollars: null
ledger: null
cache: null
trackers: {}
report: false
stop_on_loop: false
memory: null
stages:
  collect:
    name: collect
    role: teacher
    learn: true
    batch: null
    max_errors: 0
    retries: 2
    checkpoint: null
    limit: 2
    split: train
  evaluate:
    name: evaluate
    role: actor
    learn: null
    batch: null
    max_errors: 0
    retries: 2
    checkpoint: null
    memory: collect
    split: valid_unseen
    limit: 3
provenance:
  plugins:
    evoh: 0.1.0+src
    preflight: 0.1.0+src
    alfworld: 0.1.0+src
    baselines: 0.1.0+src
    bpe: 0.1.0+src
    browser: 0.1.0+src
    compare: 0.1.0+src
    devkit: 0.1.0+src
    llm: 0.1.0+src
    mcp: 0.1.0+src
    openenv: 0.1.0+src
    paper: 0.1.0+src
    probes: 0.1.0+src
    repo: 0.1.0+src
    report: 0.1.0+src
    rewards: 0.1.0+src
    stages: 0.1.0+src
    train: 0.1.0+src
    twx: 0.1.0+src
    webshop: 0.1.0+src
    Stop: ''
  data: generated-1-b596ad0a
  files: {}
