# ReAct on GPT-5.6 Terra.
extends: model-gpt
method: react
split: [valid_seen, valid_unseen]
stages:
  evaluate: {}
