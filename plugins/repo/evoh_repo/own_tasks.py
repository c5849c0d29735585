"""A user's own tasks: a repository, a commit and a test command on each line of a file."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated

import msgspec

import evoh
from evoh.toolkit import typed_path
from evoh_repo import graded
from evoh_repo.files import Files, laid_over, read_commit, read_folder, resolve_commit, size_on_disk
from evoh_repo.problem import Problem, failure
from evoh_repo.sandbox import MB, Run, Sandbox
from evoh_repo.summaries import read_summary

Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
NOT_STARTED = (126, 127)
"""The shell's statuses for a command that it cannot run or find."""


class Line(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The README explains each field."""

    id: Text | int
    objective: Text
    repository: Text
    test: Text
    commit: Text | None = None
    split: Annotated[str, msgspec.Meta(pattern=r"^[\w-]+$")] = "test"
    family: str = ""
    hidden: Text | None = None
    grade: Text | None = None
    fix: Text | None = None
    editable: tuple[Text, ...] | None = None
    passed: Text | None = None


class OwnTasks:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[str, Line] = {}
        for number, text in enumerate(evoh.read_text(path).split("\n"), start=1):
            if text.strip():
                try:
                    self._add(msgspec.json.decode(text, type=Line))
                except (ValueError, msgspec.DecodeError, re.error) as error:
                    raise evoh.InputError(f"{path}, line {number}: {str(error).rstrip('.')}.") from None
        if not self._lines:
            raise evoh.InputError(f"{path} has no tasks. Write one JSON object on each line.")
        self.has_fixes = all(line.fix for line in self._lines.values())
        self.tasks: Sequence[evoh.Task] = [
            evoh.Task(name, line.split, line.family) for name, line in self._lines.items()
        ]

    def _add(self, line: Line) -> None:
        re.compile(line.passed or "")
        for folder in filter(None, (line.repository, line.hidden)):
            if not self._folder(folder).is_dir():
                raise ValueError(f"there is no folder {self._folder(folder)}. Paths start from the file's own folder")
        if self._lines.setdefault(f"{line.split}/{line.id}", line) is not line:
            raise ValueError(f"the id {line.id!r} is already in the split {line.split!r}")

    def _folder(self, name: str) -> Path:
        return (self._path.parent / typed_path(name)).resolve()

    def fingerprint(self) -> str:
        """Of what the tasks hold, so that a moved branch or an edited hidden test is noticed."""
        states: dict[tuple[str, str | None], str] = {}

        def state(folder: str, commit: str | None) -> str:
            if (folder, commit) not in states:
                path = self._folder(folder)
                states[folder, commit] = resolve_commit(path, commit) if commit else _digest(read_folder(path))
            return states[folder, commit]

        held, splits = [], dict[tuple[str, str], Line]()
        for line in self._lines.values():
            start = state(line.repository, line.commit)
            twin = splits.setdefault((start, line.objective), line)
            if twin.split != line.split and "train" in (twin.split, line.split):
                raise evoh.InputError(
                    f"{self._path}: {twin.split}/{twin.id} and {line.split}/{line.id} have the same files and "
                    "objective, so training would see a task of the evaluation. Remove one."
                )
            hidden, fix = line.hidden and state(line.hidden, None), line.fix and state(line.repository, line.fix)
            held.append(msgspec.structs.replace(line, repository="", commit=start, hidden=hidden, fix=fix))
        return hashlib.sha256(msgspec.json.encode(held)).hexdigest()[:16]

    def private(self) -> Sequence[Path]:
        names = {name for line in self._lines.values() for name in (line.repository, line.hidden) if name}
        return [self._path, *map(self._folder, sorted(names))]

    def load(self, task_id: str, sandbox: Sandbox) -> Problem:
        if task_id not in self._lines:
            raise evoh.unknown("task", task_id, self._lines)
        line = self._lines[task_id]
        repository = self._folder(line.repository)
        files = read_commit(repository, line.commit) if line.commit else read_folder(repository)
        for private in (self._path.resolve(), *([self._folder(line.hidden)] if line.hidden else [])):
            if private.is_relative_to(repository):
                inside = private.relative_to(repository)
                files = {path: file for path, file in files.items() if not PurePosixPath(path).is_relative_to(inside)}
        fixed = read_commit(repository, line.fix) if line.fix else {}
        hidden = read_folder(self._folder(line.hidden)) if line.hidden else {}
        return _Repository(line, files, fixed, hidden, sandbox)


class _Repository(Problem):
    def __init__(self, line: Line, files: Files, fixed: Files, hidden: Files, sandbox: Sandbox) -> None:
        self._line, self._sandbox, self._command = line, sandbox, line.grade or line.test
        self._hidden = laid_over({path: file for path, file in fixed.items() if graded.is_test(path)}, hidden)
        self.objective, self.files = line.objective, files
        self.fix = {path: file for path, file in fixed.items() if file != files.get(path) and self.is_graded(path)}
        if (needed := 2 * size_on_disk(laid_over(files, self._hidden))) > sandbox.limits.disk_mb * MB:
            raise evoh.InputError(f"The task {line.id!r} needs env.limits.disk_mb={needed // MB + 1} or more.")
        self._skips = self._try_out()

    def test(self, files: Files) -> Run:
        return self._sandbox.run(files, ["/bin/sh", "-c", self._line.test])

    def is_graded(self, path: str) -> bool:
        in_command = path in _words(self._command) and path not in (self._line.editable or ())
        return not in_command and graded.is_graded(path, self.files, self._line.editable)

    def grade(self, changes: Files) -> str:
        return self._failure(self._run(changes), self._skips)

    def _run(self, changes: Files) -> Run:
        counted = {path: file for path, file in changes.items() if self.is_graded(path)}
        files = laid_over(laid_over(self.files, counted), self._hidden)
        return self._sandbox.run(files, ["/bin/sh", "-c", self._command])

    def _failure(self, run: Run, skips: int) -> str:
        if reason := failure(run):
            return reason
        if self._line.passed:
            return "" if re.search(self._line.passed, run.output, re.MULTILINE) else "The tests did not finish."
        summary = read_summary(run.output)
        if summary is None or not summary.passed:
            return "The tests did not finish."
        return "Tests were skipped." if summary.skipped > skips else ""

    def _try_out(self) -> int:
        """Grade the untouched files and the known fix, so that a broken task is an error and not a loss.

        Return how many tests may be skipped.
        """
        run = self._run({})
        summary = read_summary(run.output)
        if not self._failure(run, summary.skipped if summary else 0):
            raise self._broken("passes untouched", "Give it a test that fails before the fix.", run)
        if self._line.fix:
            run = self._run(self.fix)
            summary = read_summary(run.output)
            if self._failure(run, summary.skipped if summary else 0):
                raise self._broken("fails with its own `fix`", "Check `editable`, env.mounts and env.limits.", run)
        elif run.limit:
            advice = "Raise env.limits. If the bug is the cause, give a `fix`, which shows that the limits suffice."
            raise self._broken("passes a limit untouched", advice, run)
        elif run.status in NOT_STARTED or not (summary or self._line.passed):
            advice = "Add what it needs to env.mounts. For a runner other than pytest or unittest, give `passed`."
            raise self._broken("runs no tests", advice, run)
        return summary.skipped if summary else 0

    def _broken(self, fault: str, advice: str, run: Run) -> evoh.EpisodeError:
        end = f"was stopped at the limit on {run.limit}" if run.limit else f"ended with status {run.status}"
        printed = json.dumps(run.output.strip()[-300:], ensure_ascii=False)
        return evoh.EpisodeError(f"The task {self._line.id!r} {fault}. {advice} `{self._command}` {end}: {printed}")


def _words(command: str) -> set[str]:
    """A script that the command names is part of the tests."""
    return {word.removeprefix("./") for word in re.split(r"""[\s;&|<>()'"=]+""", command)}


def _digest(files: Files) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
