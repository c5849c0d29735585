# ReAct on Claude Opus 4.8.
extends: [react-claude, model-claude-current]
