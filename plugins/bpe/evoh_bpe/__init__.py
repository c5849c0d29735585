"""The EvoHarness method for evoh: Belief, Progress and Experience."""

from evoh_bpe.harness import Harness

__all__ = ["Harness"]
