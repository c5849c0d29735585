"""What this plugin registers."""

from evoh import Components, hookimpl
from evoh_rewards import costs, rubric, terms, worth


@hookimpl
def evoh_rewards() -> Components:
    return {
        "success": terms.success,
        "efficiency": terms.efficiency,
        "diversity": terms.diversity,
        "spam": terms.spam,
        "format": terms.invalid_turns,
        "score": terms.score,
        "tokens": costs.tokens,
        "used-calls": costs.used_calls,
        "answer-worth": worth.answer_worth,
        "relative-length": costs.relative_length,
        "rubric": rubric.rubric,
        "call-budget": costs.CallBudget,
    }
