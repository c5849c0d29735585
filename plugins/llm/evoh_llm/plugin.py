"""What this plugin registers."""

from collections.abc import Mapping

from evoh import Components, hookimpl


@hookimpl
def evoh_policies() -> Components:
    return {"anthropic": "evoh_llm.anthropic_policy:AnthropicPolicy", "openai": "evoh_llm.openai_policy:OpenAIPolicy"}


@hookimpl
def evoh_doctor_checks() -> Mapping[str, str]:
    return {
        "Anthropic API": "evoh_llm.doctor:check_anthropic",
        "OpenAI API": "evoh_llm.doctor:check_openai",
        "Hosted models": "evoh_llm.doctor:check_models",
    }


@hookimpl
def evoh_policy_forecasts() -> Components:
    return dict.fromkeys(("anthropic", "openai"), "evoh_llm.forecast:ServiceForecast")
