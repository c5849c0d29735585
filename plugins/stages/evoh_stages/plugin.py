"""What this plugin registers."""

from evoh import Components, hookimpl


@hookimpl
def evoh_stages() -> Components:
    return {name: f"evoh_stages.stages:{name.title()}" for name in ("evaluate", "collect", "fit")}


@hookimpl
def evoh_policies() -> Components:
    return {"scripted": "evoh_stages.scripted:Scripted"}
