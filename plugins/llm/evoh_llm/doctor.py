"""What `evoh doctor` checks for the hosted APIs. It contacts neither."""

import evoh
from evoh_llm.options import INSTALL, is_installed, read_key
from evoh_llm.retirement import retirement_notice

SHIPPED_MODELS = ("claude-opus-4-8", "gpt-5.6-terra")


def check_models() -> evoh.Diagnosis:
    notices = [notice for model in SHIPPED_MODELS if (notice := retirement_notice(model))]
    if not notices:
        return evoh.Diagnosis(True, "None that the shipped experiments use is about to be retired.")
    return evoh.Diagnosis(None, " ".join(notices), "Choose another model, as in policy.model=NAME.")


def check_anthropic() -> evoh.Diagnosis:
    return _check("anthropic")


def check_openai() -> evoh.Diagnosis:
    return _check("openai")


def _check(vendor: str) -> evoh.Diagnosis:
    if not is_installed():
        return evoh.Diagnosis(None, f"Its packages are not installed. Only policy={vendor} needs them.", INSTALL)
    variable = f"{vendor.upper()}_API_KEY"
    try:
        key = read_key(variable)
    except evoh.InputError as error:
        return evoh.Diagnosis(False, str(error))
    if not key:
        detail = f"{variable} is not set. A server of your own, named by base_url, needs no key."
        return evoh.Diagnosis(None, detail, f"Run `export {variable}=...` to use the hosted API.")
    return evoh.Diagnosis(True, f"{variable} is set. The key was not tried.")
