"""`evoh play`: a person takes the policy's place in the ordinary episode loop."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from evoh.cli.running import Overrides
from evoh.contracts.environment import Observation
from evoh.contracts.errors import EvohError
from evoh.contracts.policy import Policy, Request
from evoh.contracts.records import Reply, Turn
from evoh.contracts.replies import Decision
from evoh.display import printable, say
from evoh.experiment.api import plan as make_plan

UNLIMITED_STEPS = 10**6


class _InputEnded(Exception):
    pass


class _Person(Policy):
    def __init__(self, interactive: bool, helper: Policy) -> None:
        self._interactive, self._helper = interactive, helper

    async def close(self) -> None:
        await self._helper.close()

    async def reply(self, request: Request) -> Reply:
        if request.situation is None:
            return await self._helper.reply(request)
        view = request.situation.view
        if self._interactive and not view.history:
            say(f"Harness actions: {', '.join(view.verbs) or 'none'}. Type ? for the admissible commands.")
        while True:
            if self._interactive and sys.stdin.isatty():
                print("> ", end="", flush=True)
            line = sys.stdin.readline()
            if not line:
                raise _InputEnded
            if self._interactive and line.strip() == "?":
                print(printable("\n".join(view.admissible or ["This environment has no list of commands."])))
            elif line.strip() or not self._interactive:
                return Reply(request.situation.write(Decision("", line.strip())))


def play(
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object for the start and one a command.")] = False,
) -> None:
    """Play one game from standard input, harness actions included, as in: evoh play task=ID memory=bank.json"""
    plan = make_plan({"max_steps": UNLIMITED_STEPS}, *overrides or (), {"out": Path()})

    def show(turn: Turn | None, observation: Observation) -> None:
        text = turn.result if turn else observation.text
        if as_json:
            state = {"observation": text, "actions": observation.admissible, "won": observation.won}
            print(json.dumps(state | {"ended": observation.ended, "kind": turn.kind if turn else "start"}), flush=True)
        else:
            objective = "" if turn or observation.objective in text else f"\n\nObjective: {observation.objective}"
            print(printable(text + objective), end="\n\n", flush=True)

    with contextlib.closing(plan.job(plan.stages[0])) as job, contextlib.suppress(_InputEnded):
        job.use_policy("actor", _Person(interactive=not as_json, helper=job.policy("actor")))
        task = job.own_tasks()[0]
        if not as_json:
            say(f"Task {task.id}")
        episode = job.run(job.play(task, on_turn=show))
        if episode.stop == "error":
            raise EvohError(episode.error)
        if not as_json:
            print(f"{'You won' if episode.won else 'The game is over'} after {len(episode.turns)} turns.")
