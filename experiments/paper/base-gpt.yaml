# EvoHarness-Base on GPT-5.6 Terra.
extends: [harness-base, model-gpt]
