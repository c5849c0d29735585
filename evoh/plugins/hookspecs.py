"""The hooks that a plugin may implement. Its module is named by an entry point in the group `evoh`."""

from collections.abc import Callable, Mapping
from pathlib import Path

import pluggy
from msgspec import Struct

from evoh.records import Episode, Metrics

hookspec = pluggy.HookspecMarker("evoh")
hookimpl = pluggy.HookimplMarker("evoh")

Components = Mapping[str, str | Callable[..., object]]
"""Names with their classes or functions. A "module:attribute" string is imported on first use."""


class Command(Struct, frozen=True):
    """A function that Typer can run, as "module:attribute", and its line in `evoh --help`."""

    target: str
    help: str
    parses: bool = False
    """The function takes the list of arguments and parses it itself, which starts sooner than Typer."""


class Diagnosis(Struct, frozen=True):
    """One line of `evoh doctor`. `ok` is None for something optional that is absent."""

    ok: bool | None
    detail: str
    fix: str = ""


class Hooks:
    """Installing a plugin makes its components available. Only config turns them on."""

    @hookspec
    def evoh_environments(self) -> Components | None:
        """Subclasses of `Environment`."""

    @hookspec
    def evoh_policies(self) -> Components | None:
        """Subclasses of `Policy`."""

    @hookspec
    def evoh_teachers(self) -> Components | None:
        """Subclasses of `Teacher`."""

    @hookspec
    def evoh_stores(self) -> Components | None:
        """Subclasses of `Store`."""

    @hookspec
    def evoh_consolidators(self) -> Components | None:
        """Subclasses of `Consolidator`."""

    @hookspec
    def evoh_rewards(self) -> Components | None:
        """Functions of an episode, or subclasses of `RewardTerm`."""

    @hookspec
    def evoh_methods(self) -> Components | None:
        """Subclasses of `Method`."""

    @hookspec
    def evoh_advantages(self) -> Components | None:
        """Subclasses of `AdvantageEstimator`."""

    @hookspec
    def evoh_stages(self) -> Components | None:
        """Subclasses of `Stage`."""

    @hookspec
    def evoh_trackers(self) -> Components | None:
        """Classes that implement event hooks. One listens only to runs that name it under `trackers`."""

    @hookspec
    def evoh_experiments(self) -> Mapping[str, Path] | None:
        """YAML files that `evoh run`, `evoh compare` and `extends` find by name."""

    @hookspec
    def evoh_commands(self) -> Mapping[str, Command] | None:
        """Commands of the CLI. A name of two words, such as "data my-games", goes into a group."""

    @hookspec
    def evoh_doctor_checks(self) -> Mapping[str, str | Callable[[], Diagnosis]] | None:
        """Functions that `evoh doctor` calls, each returning a `Diagnosis`."""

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
