"""What this plugin registers."""

from evoh import Components, hookimpl


@hookimpl
def evoh_environments() -> Components:
    return {"probe": "evoh_probes.environment:Probe"}


@hookimpl
def evoh_stores() -> Components:
    return {"probe": "evoh_probes.memory:BoxBelief"}


@hookimpl
def evoh_consolidators() -> Components:
    return {"latest": "evoh_probes.memory:LatestPlace"}


@hookimpl
def evoh_policies() -> Components:
    return {"probe-reader": "evoh_probes.reader:Reader"}


@hookimpl
def evoh_teachers() -> Components:
    return {"probe": "evoh_probes.player:Player"}
