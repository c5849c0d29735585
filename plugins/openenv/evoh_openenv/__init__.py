"""OpenEnv for evoh."""
