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
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the config, a prompt and a bound on calls; run nothing.")]


def run(
    experiment: Annotated[str, typer.Argument(help="A YAML file, or a shipped experiment such as quickstart.")],
    overrides: Overrides = None,
    dry_run: DryRun = False,
) -> None:
    """Run an experiment's stages. The same command again resumes."""
    _carry_out(make_plan(experiment, *overrides or ()), dry_run)


def evaluate(overrides: Overrides = None, dry_run: DryRun = False) -> None:
    """Play each game of a split once, as in: evoh eval method=bpe policy=scripted split=valid_seen"""
    _carry_out(make_plan(None, *overrides or ()), dry_run)


def _carry_out(plan: Plan, dry_run: bool) -> None:
    hooks = registry().manager.hook
    if dry_run:
        if not hooks.evoh_dry_run(plan=plan):
            raise InputError("--dry-run needs the plugin `preflight`. In a clone: pip install ./plugins/preflight")
        return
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
