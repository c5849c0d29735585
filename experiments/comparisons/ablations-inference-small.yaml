# The rows of `ablations-inference`, in seconds, with no download, key or GPU.
note: >-
  The player is a script on generated games, so this shows what each store is worth to that script and says nothing
  about a language model. The script never reads its plan.
splits: [valid_unseen]
seeds: [0]
reference: full
settings:
  env: {name: alfworld, games: generated}
  method: {name: bpe, experience: {paper_rules: true}}
  policy: scripted
  max_steps: 30
rows:
  full:
    stages: &stages {collect: {limit: 128}, evaluate: {memory: collect}}
  empty-belief: {stages: *stages, stages.evaluate.method.emptied: [belief]}
  empty-progress: {stages: *stages, stages.evaluate.method.emptied: [progress]}
  empty-experience: {stages: *stages, stages.evaluate.method.emptied: [experience]}
