"""The hooks that a plugin may implement. A plugin is a module named by an entry point in the group `evoh`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pluggy
from msgspec import Struct

from evoh.contracts.records import Episode, Metrics, Turn

hookspec = pluggy.HookspecMarker("evoh")
hookimpl = pluggy.HookimplMarker("evoh")

Components = Mapping[str, str | Callable[..., object]]
"""Names with their classes or functions. A "module:attribute" string is imported on first use."""


class Kind(Struct, frozen=True):
    """A kind of component, such as `Kind("grader", "evoh_graders", Grader)`.

    Plugins then offer graders by implementing `evoh_graders`, `evoh.create("grader", NAME)` builds one, and any option
    annotated `Grader` takes one in config.
    """

    name: str
    hook: str
    """The hook through which plugins offer components of this kind. It returns `Components`."""
    contract: type
    """The base class that these components must have."""


class Command(Struct, frozen=True):
    """A command of the CLI."""

    target: str
    """A function that Typer can run, as "module:attribute"."""
    help: str
    """Its line in `evoh --help`."""
    parses: bool = False
    """The function takes the list of arguments and parses it itself, which starts sooner than Typer."""


class Diagnosis(Struct, frozen=True):
    """One line of `evoh doctor`."""

    ok: bool | None
    """None means that something optional is absent."""
    detail: str
    fix: str = ""


class Hooks:
    """Each `Kind` adds one more hook to these. Installing a plugin only offers components: config turns them on."""

    @hookspec
    def evoh_kinds(self) -> Sequence[Kind] | None:
        """New kinds of component."""

    @hookspec
    def evoh_experiments(self) -> Mapping[str, Path] | None:
        """YAML files that `evoh run`, `evoh compare` and `extends` find by name. Every run extends `defaults`."""

    @hookspec
    def evoh_commands(self) -> Mapping[str, Command] | None:
        """Commands of the CLI. A name of two words, such as "data my-games", goes into a group."""

    @hookspec
    def evoh_doctor_checks(self) -> Mapping[str, str | Callable[[], Diagnosis]] | None:
        """Functions that `evoh doctor` calls, each returning a `Diagnosis`."""

    @hookspec
    def evoh_turn_played(self, folder: Path, turn: Turn) -> None:
        """A turn was played in the stage that writes to this folder."""

    @hookspec
    def evoh_complete_config(self, config: dict[str, Any]) -> dict[str, Any] | None:
        """Given the user's config, return settings to lay over it, such as those stored beside weights it names."""

    @hookspec(firstresult=True)
    def evoh_broadcast(self, channel: str, message: str) -> str | None:
        """Called on every rank of a launcher. Return the first rank's message."""

    @hookspec
    def evoh_episode_finished(self, folder: Path, episode: Episode) -> None:
        """An episode was written to the stage's folder."""

    @hookspec
    def evoh_metrics_logged(self, folder: Path, metrics: Metrics) -> None:
        """A line was written to `metrics.jsonl` in the stage's folder."""

    @hookspec
    def evoh_run_finished(self, folder: Path) -> None:
        """The run in this folder has stopped, finished or not."""

    @hookspec
    def evoh_write_report(self, folder: Path) -> Path | None:
        """Write a report on a run or a comparison, and return its path. `report=false` skips this."""

    @hookspec(firstresult=True)
    def evoh_describe_difference(self, reference: Path, other: Path) -> str | None:
        """Say in one line how the evaluation in the folder `other` differs from that in `reference`, for `against`."""

    @hookspec(firstresult=True)
    def evoh_dry_run(self, experiment: str | None, overrides: Sequence[str], until: str | None) -> bool | None:
        """Carry out `--dry-run`, and return True. `experiment` is None for `evoh eval`."""

    @hookspec(firstresult=True)
    def evoh_rehearse(self, experiment: str | None, overrides: Sequence[str], until: str | None) -> bool | None:
        """Carry out `--rehearse`, and return True."""
