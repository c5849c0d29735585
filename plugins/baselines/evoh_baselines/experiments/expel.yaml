# ExpeL on a served Qwen3-8B in every role. The environment's scripted teacher plays the fixed demonstrations.
extends: model-qwen
method: expel
policy: {thinking: false, temperature: 0, max_tokens: 256}
roles: {teacher: scripted}
max_steps: 20
split: [valid_seen, valid_unseen]
stages:
  collect: {method: {name: react, form: tags}, limit: 60}
  # As many games as the authors learn from, but from `train`.
  fit: {episodes: collect, limit: 67}
  evaluate: {memory: fit}
