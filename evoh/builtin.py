"""The kernel's own components, registered as any plugin's are."""

from collections.abc import Mapping
from pathlib import Path

from evoh.plugins.hookspecs import Command, Components, hookimpl


@hookimpl
def evoh_policies() -> Components:
    return {"scripted": "evoh.scripted:Scripted"}


@hookimpl
def evoh_stages() -> Components:
    return {name: f"evoh.stages.playing:{name.title()}" for name in ("evaluate", "collect", "fit")}


@hookimpl
def evoh_experiments() -> Mapping[str, Path]:
    # A wheel has them inside the package, and a checkout beside it.
    package = Path(__file__).parent
    folder = package / "experiments" if (package / "experiments").is_dir() else package.parent / "experiments"
    return {path.stem: path for path in folder.rglob("*.yaml")}


@hookimpl
def evoh_commands() -> Mapping[str, Command]:
    return {
        "run": Command("evoh.cli.running:run", "Run or resume an experiment."),
        "eval": Command("evoh.cli.running:evaluate", "Evaluate a method and a policy on a split."),
        "compare": Command("evoh.cli.compare:compare", "Run rows by splits by seeds, and print one table."),
        "play": Command("evoh.cli.play:play", "Play one game yourself."),
        "rescore": Command("evoh.cli.rescore:rescore", "Apply reward terms to recorded episodes."),
        "plugins": Command("evoh.cli.plugins:from_arguments", "List the components and their options.", parses=True),
        "new": Command("evoh.cli.new:new", "Write a new plugin package."),
        "check": Command("evoh.cli.check:check", "Check a component against its contract."),
        "doctor": Command("evoh.cli.doctor:doctor", "Check this installation and print the fixes."),
    }
