# EvoHarness-Base on a served Qwen3-8B.
extends: [harness-base, model-qwen]
