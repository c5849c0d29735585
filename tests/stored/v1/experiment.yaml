version: 1
env: {name: alfworld, games: generated, train_games: 6, valid_games: 6, max_receptacles: 5, max_objects: 4}
method: {name: bpe, batch: 2, prompt: {instructions: false, commands: folded}}
policy: scripted
reward: {success: {weight: 10}, diversity: {weight: 0.5, schedule: cosine}}
max_steps: 30
report: false
stages:
  collect: {limit: 4}
  evaluate: {memory: collect, split: valid_unseen, limit: 2}
