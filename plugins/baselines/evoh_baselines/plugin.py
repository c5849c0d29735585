"""What this plugin registers."""

from evoh import Components, hookimpl


@hookimpl
def evoh_methods() -> Components:
    return {
        "react": "evoh_baselines.react:ReAct",
        "expel": "evoh_baselines.expel.method:ExpeL",
        "reasoningbank": "evoh_baselines.reasoningbank:ReasoningBank",
        "memp": "evoh_baselines.memp:MemP",
        "dynamic-cheatsheet": "evoh_baselines.cheatsheet:DynamicCheatsheet",
    }
