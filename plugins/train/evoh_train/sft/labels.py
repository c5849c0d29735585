"""The teacher's answers to a student's prompts, which the stage `dagger` records."""

from msgspec.structs import replace

import evoh
from evoh_train.sft.targets import executed_text


def is_labelled(episode: evoh.Episode) -> bool:
    """The turns of such an episode are a student's, and are never imitated."""
    return any(call.purpose == evoh.LABEL for call in episode.calls)


def labels_of(episode: evoh.Episode) -> list[tuple[evoh.Prompt, evoh.Reply]]:
    """Each usable label, cut after its action. A student that loops meets one prompt many times, which counts once."""
    labels: list[tuple[evoh.Prompt, evoh.Reply]] = []
    seen: set[tuple[str, int]] = set()
    for call in episode.calls:
        key = call.prompt.text, len(call.prompt.messages)
        if call.purpose != evoh.LABEL or call.malformed or (call.prompt.text and key in seen):
            continue
        seen.add(key)
        reply = call.reply
        if not reply.tool_calls:
            as_turn = replace(episode.turns[0], reply=reply, action=evoh.read_reply(reply).action, repaired=False)
            reply = replace(reply, text=executed_text(as_turn) if as_turn.action else reply.text)
        labels.append((call.prompt, reply))
    return labels
