"""Checks of an environment."""

import contextlib
import itertools
from collections import Counter
from typing import Any

from evoh import Environment, EnvironmentInfo, InputError, Observation, Task, derive_seed
from evoh.toolkit import Settings, Spec, is_local, offered
from evoh_devkit.checks import walks
from evoh_devkit.checks.report import Checker, Problems, Report, Skip, Subject, shown, specified, wrong_types
from evoh_devkit.checks.walks import Walk, instance

GAMES = 6
NONSENSE = ("xyzzy plugh", "?", "'\"; -- {0} %s \\", "拿起 🥚", "two\nlines", "x" * 2000)
LONGER_THAN_USUAL_LIMITS = 120

_RAISED = "An exception in the adapter, at the line shown."
_SHARED = "State is kept on the class, in a module or in a file with a fixed name, and not on the instance."
_STEP_LIMIT = "The engine's own step limit is reported as the end of the game. Switch it off: evoh counts the steps."


def check_environment(environment: Subject, /, **options: Any) -> Report:
    """Check the task lists, then play a few games of each split at random, by the oracle and by the teacher."""
    with specified("environment", environment, options) as spec:
        checker, trial = Checker(spec), _Trial(spec)
        trial.refuse_missing_input()
        if not checker.run("describes itself", trial.describes(), "The constructor or `describe` failed."):
            return checker.give_up()
        checker.run("task ids are unique and splits disjoint", trial.lists_tasks(), "`tasks` failed.")
        if not trial.sample:
            return checker.give_up()
        checker.run("plays", trial.plays(), _RAISED)
        if not trial.walks:
            return checker.give_up()
        checker.run("its teacher and oracle win", trial.guides_win(), "The teacher or belief store is at fault.")
        checker.run("admissible commands are accepted", trial.accepts(), _RAISED)
        checker.run("won and ended are consistent", trial.ends(), _RAISED)
        repeatable = checker.run("same task and seed give the same text", trial.repeats(), _RAISED)
        checker.run("other text is refused and changes nothing", trial.refuses(repeatable), _RAISED)
        if not repeatable:
            return checker.give_up()
        checker.run("two instances do not disturb each other", trial.side_by_side(), _SHARED)
        checker.run("another process gives the same text", trial.elsewhere(), "It cannot run in a worker process.")
        return checker.finish()


class _Trial:
    """Each check is a generator, and leaves what it gathered for the later ones."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.info = EnvironmentInfo(())
        self.sample: list[Task] = []
        self.walks: list[Walk] = []

    def refuse_missing_input(self) -> None:
        """An adapter that asks for its data, or refuses an option, is doing its job."""
        try:
            with contextlib.closing(self.spec.entry.load()(**self.spec.values)) as environment:
                environment.describe()
        except InputError:
            raise
        except (Exception, SystemExit):
            return

    def describes(self) -> Problems:
        with contextlib.closing(self.spec.build()) as environment:
            self.info = info = environment.describe()
        if wrong := wrong_types(info, EnvironmentInfo) if isinstance(info, EnvironmentInfo) else shown(info):
            yield f"{wrong}.", '`describe` returns an evoh.EnvironmentInfo. A tuple of one needs a comma: ("train",).'
        elif not info.splits:
            yield "It has no splits.", "`splits` is empty. Name at least one; learning uses the one named `train`."

    def lists_tasks(self) -> Problems:
        first, second = self._listing(), self._listing()
        owners: dict[str, str] = {}
        usable: list[list[Task]] = []
        for split, tasks in first.items():
            if not all(isinstance(task, Task) and not wrong_types(task, Task) for task in tasks):
                yield f"The split {split!r} holds {shown(tasks)}.", "`tasks` returns evoh.Task records of strings."
                continue
            if not tasks:
                yield f"The split {split!r} has no tasks.", "`describe` names a split that `tasks` does not know."
            if sorted(map(repr, tasks)) != sorted(map(repr, second[split])):
                yield f"Two instances list other tasks for {split!r}.", "Tasks are drawn at random, with no fixed seed."
            counts = Counter(task.id for task in tasks)
            for task in tasks:
                if counts[task.id] > 1:
                    yield f"{task.id!r} is twice in {split!r}.", "The id leaves out something that tells games apart."
                if owners.setdefault(task.id, split) != split:
                    cause = "The splits share games, or number them alike. Start each id with its split."
                    yield f"{task.id!r} is in both {owners[task.id]!r} and {split!r}.", cause
                if task.split != split:
                    yield f"{task.id!r} of {split!r} says {task.split!r}.", "`Task.split` is not the split asked for."
                if self.info.families and task.family not in self.info.families:
                    yield f"{task.id!r} has the family {task.family!r}.", "`describe` leaves out one of the families."
            usable.append(sorted(tasks, key=lambda task: derive_seed(task.id)))
        in_turn = [task for row in itertools.zip_longest(*usable) for task in row if task]
        one_of_each_family = {task.family: task for task in reversed(in_turn)}.values()
        self.sample = list(dict.fromkeys([*one_of_each_family, *in_turn[:GAMES]]))[: 2 * GAMES]

    def plays(self) -> Problems:
        for task in self.sample:
            for play in (walks.random_walk, walks.oracle_walk):
                with instance(self.spec) as send:
                    yield from self._keep(play(send, task))

    def guides_win(self) -> Problems:
        for kind, name in (("store", self.info.belief), ("teacher", self.info.teacher)):
            if name and not is_local(name) and name not in [entry.name for entry in offered(kind)]:
                yield f"No {kind} is named {name!r}.", f"`describe` names a {kind} that no installed plugin registers."
                return
        for task, commands in walks.teacher_commands(self.spec, self.sample) if self.info.teacher else ():
            with instance(self.spec) as send:
                yield from self._keep(walks.scripted_walk(send, task, "teacher", commands))
        taught = [walk for walk in self.walks if walk.player == "teacher"]
        told = [walk for walk in self.walks if walk.player == "oracle" and walk.actions]
        if taught and not any(walk.seen[-1].won for walk in taught):
            yield f"The teacher won none of {len(taught)} games.", "`won` is never set, or the teacher is wrong."
        for walk in told:
            if not walk.seen[-1].won and not walk.error:
                cause = "`won` is never set, or `oracle` is not kept up to date after each step."
                yield f"Following the oracle did not win {walk.task.id}.", cause
        if not taught and not told:
            raise Skip("it has neither.")

    def accepts(self) -> Problems:
        steps = [(walk, n) for walk in self.walks for n in range(1, len(walk.seen)) if walk.seen[n - 1].admissible]
        if not steps:
            raise Skip("it lists no commands.")
        for walk, index in steps:
            if walk.actions[index - 1] in (walk.seen[index - 1].admissible or ()) and not walk.seen[index].accepted:
                cause = "The list is made before the step changes the state, or worded otherwise than `step` expects."
                yield f"{walk.at(index)}, a listed command was refused: {shown(walk.seen[index].text)}", cause

    def refuses(self, repeatable: bool) -> Problems:
        # Each text before another walk, since the commands of any one may happen to undo a change.
        longest_first = sorted(self.walks, key=lambda walk: -len(walk.seen))
        for text, plain in zip(NONSENSE, itertools.cycle(longest_first)):
            with instance(self.spec) as send:
                noisy = walks.scripted_walk(send, plain.task, "nonsense", [text, *plain.actions[:5]])
            if len(noisy.seen) < 2:
                if noisy.error:
                    yield noisy.error, "`step` assumes a well-formed command. Models write anything: refuse it."
            elif noisy.seen[1].accepted:
                if noisy.seen[0].admissible is not None:
                    yield f"{noisy.at(1)}, nonsense was accepted.", "`step` does not set accepted=False on a refusal."
            elif noisy.seen[0].admissible and not noisy.seen[1].admissible and not noisy.seen[1].ended:
                yield f"{noisy.at(1)}, the commands vanished.", "A refusal must list the admissible commands too."
            elif repeatable and (change := plain.departure([plain.seen[0], *noisy.seen[2:]])):
                yield f"After {shown(text)} was refused. {change}", "`step` changes the state before it refuses."

    def ends(self) -> Problems:
        for walk in self.walks:
            start, last, where = walk.seen[0], walk.seen[-1], walk.at(len(walk.seen) - 1)
            if start.won or start.ended:
                yield f"{walk.at(0)}, the game is already over.", "The goal holds at the start."
            elif last.won and not last.ended:
                yield f"{where}, it is won but not ended.", "A win ends the game: set both."
            elif last.admissible is not None and not last.admissible and not last.ended:
                yield f"{where}, no command is left.", "A dead end must set `ended`. With no list, give None, not ()."
        with instance(self.spec) as send:
            idle = walks.scripted_walk(send, self.sample[0], "nonsense", NONSENSE[:1] * LONGER_THAN_USUAL_LIMITS)
        if len(idle.seen) > 1 and (idle.seen[-1].won or (idle.seen[-1].ended and not idle.seen[-1].accepted)):
            outcome = "won" if idle.seen[-1].won else "ended"
            yield f"{idle.at(len(idle.seen) - 1)}, nothing but nonsense {outcome} the game.", _STEP_LIMIT
        chance = [(walk.seen[-1].won, len(walk.actions)) for walk in self.walks if walk.player == "random"]
        if len(chance) >= GAMES and len(set(chance)) == 1 and chance[0][0] and chance[0][1]:
            yield f"Random play won every game, each in {chance[0][1]} steps.", "`won` is copied from a `done` flag."

    def repeats(self) -> Problems:
        for walk in self.walks:
            with instance(self.spec) as send:
                if change := walk.replay(send):
                    yield change, "It uses the global `random` or the clock. Make a random.Random(seed) in `reset`."
                    return
        with instance(self.spec) as send:
            for walk in reversed(self.walks):
                if change := walk.replay(send):
                    yield f"On a used instance. {change}", "`reset` leaves something of the last game behind."
                    return

    def side_by_side(self) -> Problems:
        longest = {walk.task: walk for walk in sorted(self.walks, key=lambda walk: len(walk.seen))}
        pair = [*longest.values()][-2:] if len(longest) > 1 else [*longest.values()] * 2
        again: list[list[Observation]] = [[], []]
        with instance(self.spec) as first, instance(self.spec) as second:
            for index in range(max(len(walk.seen) for walk in pair)):
                for walk, send, seen in zip(pair, (first, second), again, strict=True):
                    if index < len(walk.seen):
                        seen.append(send(walk.moves[index]))
                        if change := walk.departure(seen):
                            yield change, _SHARED
                            return

    def elsewhere(self) -> Problems:
        target = walks.worker_target(self.spec)
        if target is None:
            raise Skip("no other process can import it. Check it by its registered name, or as file.py:Class.")
        with walks.worker(self.spec, target, Settings.timeout, hash_seed=1) as send:
            for walk in self.walks:
                if change := walk.replay(send):
                    yield change, "It iterates over a set or uses hash(), which differ between processes. Sort first."
                    return

    def _keep(self, walk: Walk) -> Problems:
        if walk.error:
            yield walk.error, "`reset` and `step` must each return one evoh.Observation, and raise nothing."
        for index, seen in enumerate(walk.seen):
            if wrong := wrong_types(seen, Observation):
                yield f"{walk.at(index)}: {wrong}.", "A field of the Observation has another type, or is not finite."
                return
        if walk.seen:
            self.walks.append(walk)

    def _listing(self) -> dict[str, list[Task]]:
        environment: Environment = self.spec.build()
        with contextlib.closing(environment):
            return {split: list(environment.tasks(split)) for split in self.info.splits}
