"""The transformers policy, SFT and GRPO for evoh."""
