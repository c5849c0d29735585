# The rows of `ablations`, in minutes on two cores, with no download, key or GPU.
note: >-
  This shows the machinery, not the parts' merits. The games are generated, the teacher is a script, and the tiny
  models train for seconds.
splits: [valid_unseen]
seeds: [0]
reference: full
settings:
  env: {games: generated, valid_games: 12, max_receptacles: 8, max_objects: 8}
  max_steps: 20
  method.prompt.history: 4
  stages:
    collect: {limit: 96}
    init: {width: 64, layers: 2}
    sft: {steps: 150}
    grpo: {updates: 2, games: 2, group: 4, temperature: 0.7}

rows:
  full: {extends: tiny}

  # Belief keeps watching, since the search priors are built from what it sees. Only `track` goes.
  no-belief: {extends: tiny, method.hidden: [belief]}
  no-progress: {extends: tiny, method.progress: null}
  no-experience: {extends: tiny, method.experience: null}

  no-success: {extends: tiny, reward.success: null}
  no-efficiency: {extends: tiny, reward.efficiency: null}
  no-diversity: {extends: tiny, reward.diversity: null}
  no-spam: {extends: tiny, reward.spam: null}
  no-format: {extends: tiny, reward.format: null}

  # From random weights a group's rewards tend to be all equal, and GRPO then has no step to take.
  no-sft: {extends: tiny, stages.grpo.weights: init}
  frozen-bank: {extends: tiny, stages.grpo.learn: false}
  always-on: {extends: tiny, method.mode: always_on}
