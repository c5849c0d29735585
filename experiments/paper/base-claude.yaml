# EvoHarness-Base on Claude Opus.
extends: [harness-base, model-claude]
