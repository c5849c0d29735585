"""What the Experience store keeps of finished episodes until they are consolidated."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from evoh import Entry, Episode, Evidence, Finding, Turn, derive_seed
from evoh_bpe.tool_output import read_output
from evoh_memory.masking import Masker

MOST_COMMAND_CHARACTERS = 1_000

_COLUMN = re.compile(
    r"(?:passw(?:or)?d|token|secret|key|_name|dob|phone|ssn)(?: *[|,\t\n\u2502]|  |\\[nt])", re.IGNORECASE
)


class Pending(Struct):
    """The evidence that is not in the bank yet.

    The consolidator is working on the first `sent` episodes, and was given `shown` as the bank. Both are saved, so
    that a resumed run sends the same request.
    """

    version: int = 1
    evidence: list[Evidence] = []
    sent: int = 0
    shown: list[Entry] = []


def texts_of(turns: Sequence[Turn]) -> Iterator[str]:
    """All that may hold a secret. A table comes as JSON too, in which each cell has its column's name as a label."""
    for turn in turns:
        yield from (turn.action, turn.result, turn.new_objective)
        if _COLUMN.search(turn.result):
            with contextlib.suppress(RecursionError):
                yield json.dumps(read_output(turn.result))


def evidence_of(episode: Episode, rounds: int, mask: Masker) -> list[Evidence]:
    """One summary for each objective that the episode had. `rounds` consolidations have finished so far.

    An objective that was replaced counts as met if the step that replaced it scored, or if the episode was won.
    `mask` learns the episode's secrets, so that no consolidator sees them.
    """
    mask.learn([episode.objective, *(turn.observation for turn in episode.turns[:1])])
    mask.learn(texts_of(episode.turns))

    def command(turn: Turn) -> str:
        # The suffix keeps long commands that start alike from counting as a loop.
        start, rest = turn.action[:MOST_COMMAND_CHARACTERS], turn.action[MOST_COMMAND_CHARACTERS:]
        return f"{mask(start.rpartition(' ')[0])} … #{derive_seed(0, rest) % 1_000_000}" if rest else mask(start)

    def summary(turns: Sequence[Turn], objective: str, won: bool) -> Evidence:
        replies = [turn.store_reply for turn in turns if turn.store_reply]
        return Evidence(
            task_id=mask(episode.task_id),
            objective=mask(objective),
            won=won,
            family=episode.family,
            split=episode.split,
            round=rounds,
            actions=tuple(command(turn) for turn in turns if turn.kind == "environment"),
            invalid=tuple(command(turn) for turn in turns if turn.kind == "invalid"),
            notes=tuple(mask(reply.note) for reply in replies if reply.note),
            findings=tuple(Finding(mask(each.thing), mask(each.place)) for turn in turns for each in turn.findings),
            hints=tuple(dict.fromkeys(hint for reply in replies for hint in reply.hints)),
            retrieved=tuple(name for reply in replies for name in reply.retrieved),
        )

    summaries, objective, start = [], episode.objective, 0
    for end, turn in enumerate(episode.turns, start=1):
        if turn.new_objective:
            summaries.append(summary(episode.turns[start:end], objective, episode.won or turn.score > 0))
            objective, start = turn.new_objective, end
    return [*summaries, summary(episode.turns[start:], objective, episode.won)]
