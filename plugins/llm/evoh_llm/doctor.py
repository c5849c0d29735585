"""What `evoh doctor` checks for the hosted APIs. It contacts neither."""

import evoh
from evoh_llm.chat import OpenAIPolicy
from evoh_llm.connection import INSTALL, has_sdk, read_key
from evoh_llm.messages import AnthropicPolicy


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
