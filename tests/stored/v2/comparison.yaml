splits: [valid_unseen]
seeds: [0, 1]
report: false
settings:
  env: {name: alfworld, games: generated, train_games: 6, valid_games: 6, max_receptacles: 5, max_objects: 4}
  method: {name: bpe, prompt: {instructions: false, commands: folded}}
  limit: 1
rows:
  whole: {max_steps: 30}
  short: {max_steps: 2}
