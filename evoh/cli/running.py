"""`evoh run` and `evoh eval`."""

from typing import Annotated

import typer

from evoh.cli.tables import print_results
from evoh.contracts.errors import EvohError, InputError
from evoh.display import printable
from evoh.experiment.api import plan as make_plan
from evoh.experiment.plan import Plan
from evoh.experiment.runner import run_plan
from evoh.plugins.registry import registry
from evoh.runtime.ranks import launcher_rank

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as limit=20.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show prompts, costs, needs and blockers; run nothing.")]
Rehearse = Annotated[bool, typer.Option("--rehearse", help="Run each stage at its smallest, and project the run.")]


def run(
    experiment: Annotated[str, typer.Argument(help="A YAML file, or a shipped experiment such as quickstart.")],
    overrides: Overrides = None,
    dry_run: DryRun = False,
    rehearse: Rehearse = False,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")] = None,
) -> None:
    """Run an experiment's stages. The same command again resumes."""
    _dispatch(experiment, overrides or [], until, dry_run, rehearse)


def evaluate(overrides: Overrides = None, dry_run: DryRun = False, rehearse: Rehearse = False) -> None:
    """Play each game of a split once, as in: evoh eval method=bpe policy=scripted split=valid_seen"""
    _dispatch(None, overrides or [], None, dry_run, rehearse)


def _dispatch(experiment: str | None, overrides: list[str], until: str | None, dry_run: bool, rehearse: bool) -> None:
    if dry_run and rehearse:
        raise InputError("--dry-run runs nothing, and --rehearse runs every stage. Choose one of them.")
    if not dry_run and not rehearse:
        _run_and_print(make_plan(experiment, *overrides).until(until))
        return
    hooks = registry().manager.hook
    hook = hooks.evoh_dry_run if dry_run else hooks.evoh_rehearse
    if not hook(experiment=experiment, overrides=overrides, until=until):
        raise InputError("That flag needs the plugin `preflight`. In a clone of evoh: pip install ./plugins/preflight")


def _run_and_print(plan: Plan) -> None:
    hooks = registry().manager.hook
    result = run_plan(plan)
    if launcher_rank():
        return
    print_results(result.summaries)
    for stage in plan.stages:
        if stage.against and {stage.name, stage.against.name} <= result.summaries.keys():
            folders = {"reference": plan.folder_of(stage.against), "other": plan.folder_of(stage)}
            difference = hooks.evoh_describe_difference(**folders) or "no installed plugin computes differences"
            print(printable(f"{stage.name} minus {stage.against.name}: {difference}"))
    print(printable(f"Run folder: {result.folder}"))
    if result.report:
        print(printable(f"Report: {result.report}"))
    if result.unfinished:
        raise EvohError("\n".join(f"{name}: {reason}" for name, reason in result.unfinished.items()))
