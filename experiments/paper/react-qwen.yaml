# ReAct on a served Qwen3-8B.
extends: model-qwen
method: react
split: [valid_seen, valid_unseen]
stages:
  evaluate: {}
