env: {name: alfworld, games: generated, train_games: 6, valid_games: 6}
method: {name: bpe, belief: null, experience: {capacity: 9}, prompt: {history: 3}}
policy: {name: transformers, temperature: 0.4, max_tokens: 12, batch_size: 4}
roles: {teacher: {name: scripted, teacher: {name: alfworld, slip_rate: 0.15}}}
reward:
  success: {weight: 10}
  diversity: {weight: 0.5, schedule: cosine}
  bonus: {name: "parts.py:bonus", weight: -1e-1, size: 2}
holdout: 2
seed: 3
stages:
  collect: {limit: 4, repeats: 2}
  init: {episodes: collect}
  sft: {episodes: collect, weights: init, learning_rate: 8e-3}
  grpo: {weights: sft, memory: collect, updates: 4, keep_every: 2}
  curve: {name: evaluate, weights: grpo, memory: grpo, checkpoint: all, split: holdout}
  evaluate: {weights: grpo, memory: grpo, split: [valid_seen, valid_unseen], repair: on}
  given: {name: evaluate, memory: bank.json, policy.model: model, max_steps: 1_0}
