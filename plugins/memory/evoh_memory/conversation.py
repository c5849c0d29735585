"""The conversation layout: each prompt is the one before it, then its reply, then what came of that reply."""

from collections.abc import Sequence

from evoh import Message, Turn

NO_OUTPUT = "(no output)"


def latest_turns(history: Sequence[Turn]) -> Sequence[Turn]:
    """The turns of the latest reply, which has one for each of its calls."""
    return history[-1 - history[-1].call_index :] if history else ()


def continued(history: Sequence[Turn], results: Sequence[str], status: str) -> tuple[Message, ...] | None:
    """The messages of the next prompt. `results` has a text for each of `latest_turns`, and `status` follows them.

    None means that there is no conversation to continue.
    """
    turns = latest_turns(history)
    if not turns or not (before := turns[0].prompt.messages):
        return None
    texts = [result if result.strip() else NO_OUTPUT for result in results]
    # The status joins the last result, since many chat templates take no user message after a tool's.
    texts[-1] = f"{texts[-1]}\n\n{status}" if status else texts[-1]
    reply = turns[0].reply
    if not reply.tool_calls:
        return (*before, reply.message, Message("user", texts[0]))
    answers = (
        Message("tool", text, call_id=call.id, is_error=turn.kind == "invalid")
        for call, turn, text in zip(reply.tool_calls, turns, texts, strict=True)
    )
    return (*before, reply.message, *answers)


def growth(messages: Sequence[Message]) -> int:
    """The characters that were added after the opening message."""
    return sum(len(message.whole_text) for message in messages[1:])
