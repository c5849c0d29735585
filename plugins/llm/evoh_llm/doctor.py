"""What `evoh doctor` checks for the hosted APIs. It contacts neither."""

import evoh
from evoh_llm.chat import OpenAIPolicy
from evoh_llm.connection import INSTALL, has_sdk, read_key
from evoh_llm.messages import AnthropicPolicy
from evoh_llm.retirement import retirement_notice

SHIPPED_MODELS = ("claude-opus-4-5", "gpt-4.1", "gpt-5", "o3")
"""The models of the paper and its baselines, which the shipped experiments keep."""


def check_models() -> evoh.Diagnosis:
    notices = [notice for model in SHIPPED_MODELS if (notice := retirement_notice(model))]
    if not notices:
        return evoh.Diagnosis(True, "None that the shipped experiments use is about to be retired.")
    fix = "Use the experiments whose names end in -current, such as paper-current and table-current."
    return evoh.Diagnosis(None, " ".join(notices), fix)


def check_anthropic() -> evoh.Diagnosis:
    return _check(AnthropicPolicy.sdk, AnthropicPolicy.api_key_env)


def check_openai() -> evoh.Diagnosis:
    return _check(OpenAIPolicy.sdk, OpenAIPolicy.api_key_env)


def _check(sdk: str, variable: str | None) -> evoh.Diagnosis:
    if not has_sdk(sdk):
        return evoh.Diagnosis(None, f"The SDK is not installed. Only policy={sdk} needs it.", INSTALL)
    try:
        key = read_key(variable)
    except evoh.InputError as error:
        return evoh.Diagnosis(False, str(error))
    if not key:
        detail = f"{variable} is not set. A server of your own, named by base_url, needs no key."
        return evoh.Diagnosis(None, detail, f"Run `export {variable}=...` to use the hosted API.")
    return evoh.Diagnosis(True, f"The SDK is installed and {variable} is set. The key was not tried.")
