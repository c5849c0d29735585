"""`evoh compare`."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from evoh import EvohError, InputError, printable, say
from evoh.toolkit import launcher_rank, print_table
from evoh_compare import formats
from evoh_compare.api import Prepared, carry_out, prepare
from evoh_preflight.dry_run import bound, print_bounds, total

_RENDERERS = {
    "markdown": formats.to_markdown,
    "csv": formats.to_csv,
    "latex": formats.to_latex,
    "json": formats.to_json,
}


def compare(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="COMPARISON | FOLDER... [KEY=VALUE]...",
            help="A YAML file or a shipped comparison such as table-small, or folders. Settings reach every row.",
        ),
    ],
    rows: Annotated[list[str] | None, typer.Option("--row", help="Run only this row. May be repeated.")] = None,
    seeds: Annotated[list[int] | None, typer.Option("--seed", help="Run only this seed. May be repeated.")] = None,
    form: Annotated[
        Literal["terminal", "markdown", "csv", "latex", "json"], typer.Option("--format", help="What to print.")
    ] = "terminal",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the rows and bound the calls; run nothing.")
    ] = False,
) -> None:
    """Run rows by splits by seeds and print one table. The same command resumes. Folders are only read."""
    overrides = [each for each in arguments if "=" in each and not Path(each).exists()]
    prepared = prepare([each for each in arguments if each not in overrides], overrides, rows or (), seeds or ())
    if dry_run:
        _preview(prepared)
        return
    result = carry_out(prepared)
    if launcher_rank():
        return
    places = [f"Comparison folder: {result.folder}", *([f"Report: {result.report}"] if result.report else [])]
    if form == "terminal":
        formats.print_terminal(result.table)
        print(printable("\n".join(places)))
    else:
        print(_RENDERERS[form](result.table), end="")
        say("\n".join(places))
    if result.unfinished:
        raise EvohError(f"Not finished: {'; '.join(result.unfinished)}. The same command retries them.")


def _preview(prepared: Prepared) -> None:
    """A stage that several runs share is counted for the first of them."""
    bounds, problems = defaultdict(list), defaultdict(list)
    plans: dict[str, list[str]] = {}
    owners: dict[str, str] = {}
    for (row, _), plan in prepared.plans.items():
        stages = []
        for planned in plan.stages:
            if planned.key not in owners:
                owners[planned.key] = row
                bounds[row].append(bound(plan, planned))
            stages.append(
                planned.name if owners[planned.key] == row else f"{planned.name} (from {owners[planned.key]})"
            )
            try:
                plan.check(planned)
            except InputError as error:
                problems[str(error)].append(row)
        plans.setdefault(row, stages)
    seeds = {row: [str(seed) for name, seed in prepared.plans if name == row] for row in plans}
    if plans:
        print_table(
            ("row", "seeds", "stages"), ([row, " ".join(seeds[row]), ", ".join(plans[row])] for row in plans), 3
        )
        print_bounds({row: total(bounds[row]) for row in plans}, "row")
    for problem, names in problems.items():
        print(printable(f"Before a real run of {', '.join(dict.fromkeys(names))}: {problem}"))
    counts = f"{len(prepared.plans)} runs with {len(owners)} distinct stages"
    print(printable(f"Nothing was run. {counts} would go into {prepared.folder}."))
