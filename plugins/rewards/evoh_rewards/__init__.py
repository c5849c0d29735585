"""The five reward terms of EvoHarness-RL for evoh."""
