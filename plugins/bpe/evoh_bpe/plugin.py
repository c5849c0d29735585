"""The EvoHarness method for evoh: Belief, Progress and Experience."""
