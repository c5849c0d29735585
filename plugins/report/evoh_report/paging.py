"""Cuts a long episode into an outline and pages of turns, so that a report can hold it and a browser can open it."""

import zlib
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from evoh import Call, Episode, Prompt, Reply, StoreReply, Turn

TURNS_PER_PAGE = 50
LONGEST_TEXT = 600
LONGEST_ACTION = 200


class OutlineTurn(Struct, omit_defaults=True):
    kind: str
    action: str
    new_objective: str = ""


class Outline(Struct):
    """A long episode without its turns, and the little of each turn that the list of turns shows."""

    episode: Episode
    outline: list[OutlineTurn]
    stores: list[str]
    recalls: bool
    """Whether any turn recalled a memory entry."""
    page_size: int = TURNS_PER_PAGE


class Recall(Struct):
    index: int
    reply: StoreReply


class Page(Struct):
    """The turns from index `first` on, with the stores' views and the latest recall as they were before them."""

    first: int
    turns: list[Turn]
    views: dict[str, str]
    recall: Recall | None
    abridged: bool = False


def outline_of(episode: Episode) -> Outline:
    return Outline(
        episode=replace(episode, turns=[], calls=[_short_call(call) for call in episode.calls]),
        outline=[
            OutlineTurn(turn.kind, _short_action(turn.action), _short(turn.new_objective)) for turn in episode.turns
        ],
        stores=list(dict.fromkeys(store for turn in episode.turns for store in turn.changes)),
        recalls=any(turn.store_reply and turn.store_reply.retrieved for turn in episode.turns),
    )


def pages_of(episode: Episode) -> Iterator[Page]:
    views: dict[str, str] = {}
    recall = None
    for first in range(0, len(episode.turns), TURNS_PER_PAGE):
        turns = episode.turns[first : first + TURNS_PER_PAGE]
        yield Page(first, turns, dict(views), recall)
        for index, turn in enumerate(turns, start=first):
            views |= turn.changes
            if turn.store_reply and turn.store_reply.retrieved:
                recall = Recall(index, turn.store_reply)


def abridged(page: Page) -> Page:
    """The page with the middle of each long text cut out. It is marked only if something was cut."""
    recall = page.recall and Recall(page.recall.index, _short_store_reply(page.recall.reply))
    short = Page(page.first, [_short_turn(turn) for turn in page.turns], _short_views(page.views), recall)
    return page if short == page else replace(short, abridged=True)


def _short_turn(turn: Turn) -> Turn:
    commands = turn.admissible_commands
    return replace(
        turn,
        prompt=_short_prompt(turn.prompt),
        reply=_short_reply(turn.reply),
        thought=_short(turn.thought),
        action=_short(turn.action),
        observation=_short(turn.observation),
        admissible_commands=commands if sum(map(len, commands or ())) <= 2 * LONGEST_TEXT else None,
        result=_short(turn.result),
        store_reply=turn.store_reply and _short_store_reply(turn.store_reply),
        changes=_short_views(turn.changes),
    )


def _short_call(call: Call) -> Call:
    return replace(call, prompt=_short_prompt(call.prompt), reply=_short_reply(call.reply))


def _short_prompt(prompt: Prompt) -> Prompt:
    return Prompt(_short(prompt.text), _short(prompt.system))


def _short_reply(reply: Reply) -> Reply:
    return Reply(_short(reply.text), _short(reply.reasoning), reply.finish, reply.usage)


def _short_store_reply(reply: StoreReply) -> StoreReply:
    return replace(reply, text=_short(reply.text))


def _short_views(views: dict[str, str]) -> dict[str, str]:
    return {store: _short(view) for store, view in views.items()}


def _short(text: str) -> str:
    half = LONGEST_TEXT // 2
    if len(text) <= LONGEST_TEXT:
        return text
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def _short_action(action: str) -> str:
    """A cut action ends in a checksum, so that two plays that differ only after the cut are still seen to differ."""
    if len(action) <= LONGEST_ACTION:
        return action
    return f"{action[:LONGEST_ACTION]}… #{zlib.crc32(action.encode()):08x}"
