"""What the Experience store keeps of finished episodes until they are consolidated."""

from collections.abc import Sequence

from msgspec import Struct

from evoh import Entry, Episode, Evidence, Turn


class Pending(Struct):
    """The evidence that is not in the bank yet.

    The consolidator is working on the first `sent` episodes, and was given `shown` as the bank. Both are saved, so
    that a resumed run sends the same request.
    """

    version: int = 1
    evidence: list[Evidence] = []
    sent: int = 0
    shown: list[Entry] = []


def evidence_of(episode: Episode, rounds: int) -> list[Evidence]:
    """One summary for each objective that the episode had. `rounds` consolidations have finished so far.

    An objective that was replaced counts as met if the step that replaced it scored, or if the episode was won.
    """
    summaries, objective, start = [], episode.objective, 0
    for end, turn in enumerate(episode.turns, start=1):
        if turn.new_objective:
            won = episode.won or turn.score > 0
            summaries.append(_summary(episode, episode.turns[start:end], objective, won, rounds))
            objective, start = turn.new_objective, end
    return [*summaries, _summary(episode, episode.turns[start:], objective, episode.won, rounds)]


def _summary(episode: Episode, turns: Sequence[Turn], objective: str, won: bool, rounds: int) -> Evidence:
    replies = [turn.store_reply for turn in turns if turn.store_reply]
    return Evidence(
        task_id=episode.task_id,
        objective=objective,
        won=won,
        family=episode.family,
        split=episode.split,
        round=rounds,
        actions=tuple(turn.action for turn in turns if turn.kind == "environment"),
        invalid=tuple(turn.action for turn in turns if turn.kind == "invalid"),
        notes=tuple(reply.note for reply in replies if reply.note),
        findings=tuple(finding for turn in turns for finding in turn.findings),
        hints=tuple(dict.fromkeys(hint for reply in replies for hint in reply.hints)),
        retrieved=tuple(name for reply in replies for name in reply.retrieved),
    )
