"""What this plugin registers."""

from evoh import Components, hookimpl
from evoh_rewards import terms


@hookimpl
def evoh_rewards() -> Components:
    return {
        "success": terms.success,
        "efficiency": terms.efficiency,
        "diversity": terms.diversity,
        "spam": terms.spam,
        "format": terms.invalid_turns,
    }
