"""The kernel's own plugin, which is loaded first: the hooks, the kinds of component and the commands."""

from collections.abc import Sequence

from evoh.contracts.environment import Environment
from evoh.contracts.method import Method
from evoh.contracts.policy import Policy
from evoh.contracts.reward import AdvantageEstimator, RewardTerm
from evoh.contracts.store import Consolidator, Store
from evoh.contracts.teacher import Teacher
from evoh.experiment.stage import Stage
from evoh.hooks import Hooks
from evoh.plugins.hookspecs import Kind, hookimpl

HOOKS = Hooks


@hookimpl
def evoh_kinds() -> Sequence[Kind]:
    return (
        Kind("environment", "evoh_environments", Environment),
        Kind("policy", "evoh_policies", Policy),
        Kind("teacher", "evoh_teachers", Teacher),
        Kind("store", "evoh_stores", Store),
        Kind("consolidator", "evoh_consolidators", Consolidator),
        Kind("reward", "evoh_rewards", RewardTerm),
        Kind("method", "evoh_methods", Method),
        Kind("advantage", "evoh_advantages", AdvantageEstimator),
        Kind("stage", "evoh_stages", Stage),
        # A tracker is any class with event hooks. It listens only to runs that name it under `trackers`.
        Kind("tracker", "evoh_trackers", object),
    )
