splits: [valid_unseen]
report: false
settings:
  env: {name: alfworld, games: generated, train_games: 6, valid_games: 6, max_receptacles: 5, max_objects: 4}
  method: {name: bpe, prompt: {instructions: false, commands: folded}}
  limit: 2
rows:
  whole: {max_steps: 30}
  short: {max_steps: 3}
