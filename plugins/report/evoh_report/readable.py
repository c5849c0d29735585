"""Writes the messages and tool calls of recorded turns as plain text, which the page and the terminal can show."""

from collections.abc import Iterator

from msgspec.structs import replace

from evoh import Episode, Prompt, Reply, Turn


def readable(episode: Episode) -> Episode:
    calls = [replace(call, prompt=call.prompt.readable(), reply=_readable_reply(call.reply)) for call in episode.calls]
    return replace(episode, turns=list(readable_turns(episode, range(len(episode.turns)))), calls=calls)


def readable_turns(episode: Episode, indices: range) -> Iterator[Turn]:
    """The first of them has its whole conversation, and each later one only the messages that it adds."""
    before: Prompt | None = None
    for index in indices:
        turn = episode.turns[index]
        if turn.call_index:
            first = index - turn.call_index
            asked = Prompt(f"(Call {turn.call_index + 1} of the reply at turn {first + 1}.)")
            call = episode.turns[first].reply.tool_calls[turn.call_index]
            yield replace(turn, prompt=asked, reply=_readable_reply(Reply("", tool_calls=(call,))))
        else:
            yield replace(turn, prompt=turn.prompt.readable(before), reply=_readable_reply(turn.reply))
            before = turn.prompt


def _readable_reply(reply: Reply) -> Reply:
    return replace(reply, text=replace(reply.message, reasoning="").whole_text, tool_calls=(), blocks=())
