"""Groups an episode's turns by the reply that they came from."""

from collections.abc import Sequence

import evoh


def turns_by_reply(turns: Sequence[evoh.Turn]) -> list[list[evoh.Turn]]:
    """A reply with several tool calls has a turn for each. The first of them holds the prompt and the reply."""
    groups: list[list[evoh.Turn]] = []
    for turn in turns:
        if turn.call_index and groups:
            groups[-1].append(turn)
        else:
            groups.append([turn])
    return groups
