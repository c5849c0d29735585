"""`evoh run` and `evoh eval`."""

from typing import Annotated

import typer

from evoh.api import prepare
from evoh.comparing.paired import describe_change, paired_change
from evoh.display import printable
from evoh.errors import EvohError
from evoh.pipeline import Pipeline
from evoh.runtime.job import launcher_rank
from evoh.tables import print_results

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as limit=20.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the config, a prompt and a bound on calls; run nothing.")]


def run(
    experiment: Annotated[str, typer.Argument(help="A YAML file, or a shipped experiment such as quickstart.")],
    overrides: Overrides = None,
    dry_run: DryRun = False,
) -> None:
    """Run an experiment's stages. The same command again resumes."""
    _carry_out(prepare(experiment, *overrides or ()), dry_run)


def evaluate(overrides: Overrides = None, dry_run: DryRun = False) -> None:
    """Play each game of a split once, as in: evoh eval method=bpe policy=scripted split=valid_seen"""
    _carry_out(prepare(None, *overrides or ()), dry_run)


def _carry_out(pipeline: Pipeline, dry_run: bool) -> None:
    if dry_run:
        from evoh.cli.dry_run import preview

        preview(pipeline)
        return
    result = pipeline.run()
    if launcher_rank():
        return
    print_results(result.summaries)
    for step in pipeline.steps:
        if step.against and {step.name, step.against.name} <= result.summaries.keys():
            change = paired_change(pipeline.folder_of(step.against), pipeline.folder_of(step))
            difference = describe_change(change) if change else "they have no game in common"
            print(printable(f"{step.name} minus {step.against.name}: {difference}"))
    print(printable(f"Run folder: {result.folder}"))
    if result.report:
        print(printable(f"Report: {result.report}"))
    if result.unfinished:
        raise EvohError("\n".join(f"{name}: {reason}" for name, reason in result.unfinished.items()))
