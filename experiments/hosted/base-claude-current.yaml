# EvoHarness-Base on Claude Opus 4.8.
extends: [harness-base, model-claude-current]
