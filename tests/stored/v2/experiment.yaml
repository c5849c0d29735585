env: {name: alfworld, games: generated, train_games: 6, valid_games: 6, max_receptacles: 5, max_objects: 4}
method: {name: bpe, batch: 2, prompt: {instructions: false, commands: folded}}
policy: scripted
reward: {success: {weight: 10}}
max_steps: 30
workers: 1
report: false
stages:
  collect: {limit: 2}
  evaluate: {memory: collect, split: valid_unseen, limit: 3}
