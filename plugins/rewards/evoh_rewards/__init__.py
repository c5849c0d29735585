"""Reward terms for evoh: the five of EvoHarness-RL, and one of each other sort."""
