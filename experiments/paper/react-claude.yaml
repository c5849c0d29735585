# ReAct on Claude Opus.
extends: model-claude
method: react
split: [valid_seen, valid_unseen]
stages:
  evaluate: {}
