# ReAct on GPT-4.1.
extends: model-gpt
method: react
split: [valid_seen, valid_unseen]
stages:
  evaluate: {}
