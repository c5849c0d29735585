"""`evoh play`: a person takes the policy's place in the ordinary episode loop."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from evoh.cli.running import Overrides
from evoh.config.loading import load_config, read_overrides
from evoh.config.plan import plan
from evoh.contracts.environment import Observation
from evoh.contracts.policy import Policy, Request
from evoh.display import printable, say
from evoh.errors import EvohError
from evoh.pipeline import Pipeline
from evoh.records import Reply, Turn
from evoh.replies import Decision

UNLIMITED_STEPS = 10**6


class _InputEnded(Exception):
    pass


class _Person(Policy):
    def __init__(self, chatty: bool, helper: Policy) -> None:
        self._chatty, self._helper = chatty, helper

    async def close(self) -> None:
        await self._helper.close()

    async def reply(self, request: Request) -> Reply:
        if request.situation is None:
            return await self._helper.reply(request)
        view = request.situation.view
        if self._chatty and not view.history:
            say(f"Harness actions: {', '.join(view.verbs) or 'none'}. Type ? for the admissible commands.")
        while True:
            if self._chatty and sys.stdin.isatty():
                print("> ", end="", flush=True)
            line = sys.stdin.readline()
            if not line:
                raise _InputEnded
            if self._chatty and line.strip() == "?":
                print(printable("\n".join(view.admissible or ["This environment has no list of commands."])))
            elif line.strip() or not self._chatty:
                return Reply(request.situation.write(Decision("", line.strip())))


def play(
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object for the start and one a command.")] = False,
) -> None:
    """Play one game from standard input, harness actions included, as in: evoh play task=ID memory=bank.json"""
    config = load_config({"max_steps": UNLIMITED_STEPS}, read_overrides(overrides or ()), {"out": Path()})
    pipeline = Pipeline(config, plan(config))

    def show(turn: Turn | None, observation: Observation) -> None:
        text = turn.result if turn else observation.text
        if as_json:
            state = {"observation": text, "actions": observation.admissible, "won": observation.won}
            print(json.dumps(state | {"ended": observation.ended, "kind": turn.kind if turn else "start"}), flush=True)
        else:
            objective = "" if turn or observation.objective in text else f"\n\nObjective: {observation.objective}"
            print(printable(text + objective), end="\n\n", flush=True)

    with contextlib.closing(pipeline.job(pipeline.steps[0])) as job, contextlib.suppress(_InputEnded):
        job.use_policy("actor", _Person(chatty=not as_json, helper=job.policy("actor")))
        task = job.own_tasks()[0]
        if not as_json:
            say(f"Task {task.id}")
        episode = job.run(job.play(task, on_turn=show))
        if episode.stop == "error":
            raise EvohError(episode.error)
        if not as_json:
            print(f"{'You won' if episode.won else 'The game is over'} after {len(episode.turns)} turns.")
