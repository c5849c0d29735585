# EvoHarness-Base on GPT-4.1.
extends: [harness-base, model-gpt]
