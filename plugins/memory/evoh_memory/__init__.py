"""The prompt that evoh's methods share. A method that uses it differs from the baselines only in its memory."""

from evoh_memory.agent import StyledAgent
from evoh_memory.prompts import PromptStyle

__all__ = ["PromptStyle", "StyledAgent"]
