"""Multi-turn GRPO: one rank plays and keeps the memory, and all ranks sample and train."""
