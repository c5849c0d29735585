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
    instructions: true
    steps: true
    history: 10
    results: 2
    words: null
    commands: listed
    hide:
    - help
    focus: []
    early: []
    reasoning: true
policy:
  name: openai
  model: fake-model
  base_url: http://127.0.0.1:46295/v1
  api_key_env: OPENAI_API_KEY
  max_tokens: null
  temperature: null
  top_p: null
  preferences: null
  extra_body: {}
  prices:
    input: 5.0
    output: 50.0
    cached: null
    cache_write: null
  timeout: 300.0
  retries: 5
  thinking: null
  effort: null
  send_seed: false
roles: {}
reward: {}
split: valid_seen
task: null
limit: 2
repeats: 1
holdout: 0
max_steps: 3
repair: false
seed: 0
against: null
out: null
shared: null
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
  evaluate:
    name: evaluate
    role: actor
    learn: null
    batch: null
    max_errors: 0
    split: valid_seen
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
