"""Checks for plugin authors, as `evoh check` runs them. None calls a model, and none needs pytest.

Each takes a registered name, a class or function, or "file.py:attribute", then the component's options.
It returns a `Report`, or raises `CheckFailed` with every fault and its likely cause.
"""

from evoh.testing.environments import check_environment
from evoh.testing.memory import check_method, check_store
from evoh.testing.report import CheckFailed, Fault, Report
from evoh.testing.rewards import check_reward
from evoh.testing.samples import make_episode

__all__ = [
    "CheckFailed",
    "Fault",
    "Report",
    "check_environment",
    "check_method",
    "check_reward",
    "check_store",
    "make_episode",
]
