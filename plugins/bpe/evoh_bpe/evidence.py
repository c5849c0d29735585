"""What the Experience store keeps of finished episodes until they are consolidated."""

from msgspec import Struct

from evoh import Entry, Episode, Evidence


class Pending(Struct):
    """The evidence that is not in the bank yet.

    The consolidator is working on the first `sent` episodes, and was given `shown` as the bank. Both are saved, so
    that a resumed run sends the same request.
    """

    version: int = 1
    evidence: list[Evidence] = []
    sent: int = 0
    shown: list[Entry] = []


def evidence_of(episode: Episode, rounds: int) -> Evidence:
    """Summarise an episode for the consolidator. `rounds` consolidations have finished so far."""
    replies = [turn.store_reply for turn in episode.turns if turn.store_reply]
    return Evidence(
        task_id=episode.task_id,
        objective=episode.objective,
        won=episode.won,
        family=episode.family,
        split=episode.split,
        round=rounds,
        actions=tuple(turn.action for turn in episode.turns if turn.kind == "environment"),
        invalid=tuple(turn.action for turn in episode.turns if turn.kind == "invalid"),
        notes=tuple(reply.note for reply in replies if reply.note),
        findings=tuple(finding for turn in episode.turns for finding in turn.findings),
        hints=tuple(dict.fromkeys(hint for reply in replies for hint in reply.hints)),
        retrieved=tuple(name for reply in replies for name in reply.retrieved),
    )
