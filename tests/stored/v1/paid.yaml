version: 1
env: {name: alfworld, games: generated, train_games: 6, valid_games: 6, max_receptacles: 5, max_objects: 4}
method: bpe
policy: {name: openai, model: fake-model, prices: {input: 5, output: 50}}
max_steps: 3
limit: 2
report: false
stages:
  evaluate: {}
