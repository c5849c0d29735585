"""Runs an experiment's stages in a run folder, skipping what is done and refusing what has changed."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evoh.config.inputs import fingerprint, tests_learned_from
from evoh.config.plan import Step
from evoh.config.record import check_unchanged, warn_of_changed_code, write_config
from evoh.display import say
from evoh.errors import InputError
from evoh.plugins.blame import explain
from evoh.plugins.components import specify
from evoh.plugins.local import pinned
from evoh.plugins.registry import registry, use_plugin
from evoh.runtime.job import Inputs, Job, launcher_rank
from evoh.runtime.roles import check_policies
from evoh.stages.playing import EpisodesFailed
from evoh.storage import claims
from evoh.storage.files import write_json
from evoh.storage.folder import StageFolder, StageRecord
from evoh.summary import Summary

SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class RunResult:
    """What a run came to."""

    folder: Path
    summaries: Mapping[str, Summary]
    """By stage, for the stages that played."""
    unfinished: Mapping[str, str]
    """Stages that left errors, or that wait on one that did, with the reason. Running again retries them."""
    report: Path | None = None

    @property
    def summary(self) -> Summary:
        """The last stage's summary: for an evaluation, the only one."""
        return list(self.summaries.values())[-1]


class Pipeline:
    """A lone evaluation lives in the run folder itself. Otherwise each stage has a subfolder."""

    def __init__(self, config: Mapping[str, Any], steps: Sequence[Step], default_name: str | None = None) -> None:
        self.config, self.steps = config, steps
        self.settings = steps[0].settings
        self.folder = self.settings.out or Path("runs", default_name or f"eval-{steps[-1].key[:8]}")
        self._flat = [step.name for step in steps] == list(config.get("stages") or ["evaluate"]) == ["evaluate"]

    def folder_of(self, step: Step) -> Path:
        return self.folder if self._flat else self.folder / step.name

    def job(self, step: Step, with_memory: bool = True) -> Job:
        settings, inputs = dataclasses.replace(step.settings, out=self.folder), self._inputs(step)
        inputs = inputs if with_memory else dataclasses.replace(inputs, memory=None)
        return Job(step.name, self.folder_of(step), settings, inputs, step.stage.role)

    def check(self, step: Step) -> None:
        """Refuse what would fail this stage, so that it shows before hours and dollars go into the earlier ones."""
        check_policies(step.settings)
        brought = any(isinstance(source, Path) for source in step.sources["memory"])
        with contextlib.closing(self.job(step, with_memory=brought)) as job:
            for role in step.stage.required_roles(job):
                try:
                    job.policy(role).check()
                except InputError as error:
                    raise InputError(f"The {role} cannot start. {error}") from None
            step.stage.check(job)

    def _inputs(self, step: Step) -> Inputs:
        def located(source: Step | Path, output: str) -> Path:
            return source if isinstance(source, Path) else self.folder_of(source) / output

        weights = {
            step.stage.role if isinstance(source, Path) else source.stage.role: located(source, "weights")
            for source in step.sources["weights"]
        }
        return Inputs(
            episodes=tuple(located(source, "episodes.jsonl") for source in step.sources["episodes"]),
            weights=weights,
            memory=next((located(source, "memory") for source in step.sources["memory"]), None),
        )

    def run(self) -> RunResult:
        with pinned(self.steps[-1].files):
            return self._follow() if launcher_rank() else self._lead()

    def _lead(self) -> RunResult:
        trackers = [
            specify("tracker", {} if entry is True else entry, f"trackers.{name}", name).build()
            for name, entry in self.settings.trackers.items()
        ]
        self._claim_folder()
        unfinished: dict[str, str] = {}
        with contextlib.ExitStack() as stack:
            for tracker in trackers:
                stack.enter_context(use_plugin(tracker))
            stack.callback(registry().manager.hook.evoh_run_finished, folder=self.folder)
            for step in self.steps:
                sources = [each for found in step.sources.values() for each in found if isinstance(each, Step)]
                if blocked := [source.name for source in sources if source.name in unfinished]:
                    unfinished[step.name] = f"waits for {blocked[0]}."
                    continue
                try:
                    self._run_step(step)
                except EpisodesFailed as error:
                    unfinished[step.name] = str(error)
        return self._result(unfinished, write_report(self.folder) if self.settings.report else None)

    def _claim_folder(self) -> None:
        claims.check_run_folder(self.folder, (step.name for step in self.steps), self._flat)
        for step in self.steps:
            check_unchanged(self.folder_of(step), step)
            check_policies(step.settings)
            if not claims.is_done(self.folder_of(step)):
                self.check(step)
        write_config(self.folder, self.config, self.steps, self._flat)

    def _run_step(self, step: Step) -> None:
        folder = self.folder_of(step)
        shared = None if self._flat else step.settings.shared
        if shared and (folder.is_symlink() or not folder.exists()):
            target = shared / step.key
            target.mkdir(parents=True, exist_ok=True)
            if folder.resolve() != target.resolve():
                folder.unlink(missing_ok=True)
                with contextlib.suppress(FileExistsError):
                    folder.symlink_to(os.path.relpath(target.resolve(), self.folder.resolve()))
        folder.mkdir(exist_ok=True)
        with claims.locked(folder, step.name, wait=bool(shared)):
            check_unchanged(folder, step)
            before, memory = StageFolder(folder).record(), self._inputs(step).memory
            record = StageRecord(stage=step.spec.name, key=step.key, identity=step.identity, code=step.code())
            record.memory = fingerprint(memory) if memory and memory.exists() else ""
            record.memory_tested_on = tests_learned_from(memory) if memory else []
            if before and not claims.holds_work(folder):
                claims.clear(folder)
            elif before and before.memory and record.memory not in ("", before.memory):
                raise InputError(f"{memory} has changed since {folder} used it. Delete the latter to run it again.")
            elif before and before.code:
                warn_of_changed_code(folder, before.code, record.code)
                record.code = before.code
            if claims.is_done(folder):
                say(f"{step.name}: already done")
                return
            for leftover in folder.glob(".*.*.draft"):
                leftover.unlink()
            write_json(folder / "stage.json", record)
            say(f"{step.name}: running")
            started = time.monotonic()
            self._execute(step)
            record.done, record.played_bytes = True, claims.played_bytes(folder)
            write_json(folder / "stage.json", record)
            say(f"{step.name}: done in {time.monotonic() - started:.1f} s")

    def _execute(self, step: Step) -> None:
        with contextlib.closing(self.job(step)) as job:
            step.stage.run(job)

    def _follow(self) -> RunResult:
        """A later rank joins the distributed stages and waits out the rest."""
        for step in self.steps:
            folder = self.folder_of(step)
            while StageFolder(folder).record() is None:
                time.sleep(SECONDS_BETWEEN_LOOKS)
            if step.stage.distributed and not claims.is_done(folder):
                self._execute(step)
            while not claims.is_done(folder):
                time.sleep(SECONDS_BETWEEN_LOOKS)
        return RunResult(self.folder, {}, {})

    def _result(self, unfinished: Mapping[str, str], report: Path | None) -> RunResult:
        found = {step.name: StageFolder(self.folder_of(step)).summary() for step in self.steps}
        return RunResult(self.folder, {name: each for name, each in found.items() if each}, unfinished, report)


def write_report(folder: Path) -> Path | None:
    """The results are safe by now, so a report that fails is only a warning."""
    try:
        return next(iter(registry().manager.hook.evoh_write_report(folder=folder)), None)
    except Exception as error:
        say(f"warning: no report was written: {explain(error)}")
        return None
