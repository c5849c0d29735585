"""Keeps a gold path short, and true as the game goes on."""

import itertools
from collections.abc import Iterable, Sequence

MOVES = {"move north": (0, 1), "move south": (0, -1), "move east": (1, 0), "move west": (-1, 0)}

_WAY_BACK = {move: back for move, (x, y) in MOVES.items() for back, step in MOVES.items() if step == (-x, -y)}


def shortened(path: Iterable[str], detours: bool = False) -> tuple[str, ...]:
    """Drop the looks, the moves after the win and, unless `detours`, the walks that only come back."""
    kept: list[str] = []
    for moving, run in itertools.groupby((each for each in path if each != "look around"), MOVES.__contains__):
        commands = list(run)
        kept += _without_circles(commands) if moving and not detours else commands
    while kept and kept[-1] in MOVES:
        kept.pop()
    return tuple(kept)


def after(path: Sequence[str], command: str, changed: bool) -> tuple[str, ...]:
    """What is left of the path after a command. A stray move is walked back; any other stray change loses the path."""
    if path and command == path[0]:
        return tuple(path[1:])
    if not changed:
        return tuple(path)
    return (_WAY_BACK[command], *path) if path and command in MOVES else ()


def playable(path: Sequence[str], admissible: Sequence[str]) -> tuple[str, ...]:
    """The engine's gold agents also try commands that it refuses, such as opening an open cupboard."""
    return tuple(itertools.dropwhile(lambda command: command not in admissible, path))


def _without_circles(moves: Iterable[str]) -> list[str]:
    """Rooms lie on a grid, so a walk that adds up to nothing ends where it began."""
    kept: list[str] = []
    rooms = [(0, 0)]
    for move in moves:
        room = rooms[-1][0] + MOVES[move][0], rooms[-1][1] + MOVES[move][1]
        if room in rooms:
            first = rooms.index(room)
            del kept[first:], rooms[first + 1 :]
        else:
            kept.append(move)
            rooms.append(room)
    return kept
