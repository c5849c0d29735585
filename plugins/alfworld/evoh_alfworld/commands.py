"""`evoh data alfworld` and `evoh alfworld parity`. Imports wait until a command runs, to keep the CLI quick."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import evoh

_VERBS = "go open close take move put clean heat cool slice use examine look inventory help invalid"


def download(
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="ARCHIVE_OR_URL", help="A zip or tar archive. By default the official release."),
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="DIR", help="By default ALFWORLD_DATA, else ~/.cache/alfworld.")
    ] = None,
) -> None:
    """Download the official ALFWorld games, or unpack an archive of them."""
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress, TaskID

    from evoh_alfworld.archives import OFFICIAL_URL, install
    from evoh_alfworld.catalogue import SPLITS, data_folder

    folder, _ = data_folder(to)
    bars: dict[str, TaskID] = {}
    with Progress(*Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True)) as progress:

        def report(phase: str, done: int, total: int | None) -> None:
            if phase not in bars:
                bars[phase] = progress.add_task(phase, total=total)
            progress.update(bars[phase], completed=done)

        catalogue = install(source or OFFICIAL_URL, folder, report)
    counts = [f"{len(catalogue.task_ids(split)):,} {split}" for split in SPLITS if (catalogue.root / split).is_dir()]
    typer.echo(f"Games in {folder}: {', '.join(counts)}.")
    if folder != data_folder(None)[0]:
        typer.echo("To play them, set env.data or ALFWORLD_DATA to that folder.")


def parity(
    splits: Annotated[
        str, typer.Option(help="Splits of the official games, separated by commas, or 'none'.")
    ] = "valid_seen,valid_unseen",
    limit: Annotated[int | None, typer.Option(min=1, help="The most games per split, evenly spread.")] = None,
    generated: Annotated[int, typer.Option(min=0, help="How many generated games to add.")] = 0,
    data: Annotated[str | None, typer.Option(metavar="DIR", help="The folder of the official games.")] = None,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes that run the stock engine.")] = 1,
    seed: Annotated[int, typer.Option(help="Seeds the wandering and the generated games.")] = 0,
    transcripts: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the stock engine's answers here, and reuse them.")
    ] = None,
) -> None:
    """Check that the fast and stock engines agree at every step of plays that wander and then win."""
    from contextlib import closing

    from rich.console import Console
    from rich.progress import track

    from evoh_alfworld.parity import choose_games, compare_all

    names = [] if splits == "none" else [name.strip() for name in splits.split(",") if name.strip()]
    games = choose_games(data, names, limit, generated, seed)
    if not games:
        raise evoh.InputError("No games to compare. Give --splits or --generated.")
    verbs: Counter[str] = Counter()
    with closing(compare_all(games, seed, workers, transcripts and transcripts.expanduser())) as comparisons:
        for comparison in track(comparisons, "Comparing", len(games), console=Console(stderr=True), transient=True):
            if comparison.difference:
                typer.echo(f"The engines differ on {comparison.difference}")
                raise typer.Exit(1)
            verbs += comparison.verbs
    typer.echo(f"The engines agree on {len(games)} games and {verbs.total():,} commands, and every game was won.")
    typer.echo("Commands by verb: " + ", ".join(f"{verb} {verbs[verb]}" for verb in _VERBS.split()))
