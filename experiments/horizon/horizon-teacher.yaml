# What each store is worth to the scripted teacher. Nothing is trained: the bank is the search priors of 300 games.
# Success is read at 10 steps a chore, as in `horizon`. Turns are read at 70, with which every game is finished.
note: A scripted teacher, which sees its last four actions and no observation, except in the rows with the full history.
splits: [valid_seen, valid_unseen]
reference: no-harness
rows:
  harness:
    extends: chores-scripted
    grid: &grid {stages.evaluate.env.chores: [1, 2, 4, 8], stages.evaluate.max_steps: [10, 70]}
  no-belief: {extends: chores-scripted, stages.evaluate.method.belief: null, grid: *grid}
  no-progress: {extends: chores-scripted, stages.evaluate.method.progress: null, grid: *grid}
  no-experience: {extends: chores-scripted, method.experience: null, stages.evaluate.memory: null, grid: *grid}
  no-harness: {extends: chores-scripted, method.mode: env_only, stages.evaluate.memory: null, grid: *grid}
  full-history:
    extends: chores-scripted
    method: {mode: env_only, prompt: {layout: conversation, words: null, compact_at: 1000000}}
    policy.teacher: {history: null, results: null}
    stages.evaluate.memory: null
    grid: *grid
  # Eight chores that are told once. The prompt must show the latest observation, or they would never be seen.
  told-once: &once
    extends: chores-scripted
    method.prompt.words: null
    policy.teacher.results: 1
    stages.evaluate.env: {chores: 8, told: at_start}
  told-once-no-progress: {<<: *once, stages.evaluate.method.progress: null}
