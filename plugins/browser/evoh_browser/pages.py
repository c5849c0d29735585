"""A page as text: how it is written for the agent, and how the store and the teacher read it back."""

import ast
import re
from dataclasses import dataclass

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LINE = re.compile(rf"\t*(?:\[(\w+)\] )?(\w+)(?: ({_QUOTED})|(?=,))(?: value=({_QUOTED}))?(.*)")


@dataclass(frozen=True)
class Node:
    """One line of the accessibility tree. Plain text has no `bid`."""

    bid: str
    role: str
    name: str
    value: str
    checked: bool


@dataclass(frozen=True)
class Page:
    url: str
    nodes: tuple[Node, ...]
    is_part: bool
    """The page is too long to show at once, and this is one of its parts."""

    @property
    def title(self) -> str:
        return next((node.name for node in self.with_role("RootWebArea")), "")

    def with_role(self, *roles: str) -> list[Node]:
        return [node for node in self.nodes if node.role in roles]


def read_page(text: str) -> Page:
    url = re.search(r"^URL: (.*)", text, re.MULTILINE)
    lines = filter(None, map(_LINE.fullmatch, text.split("\n")))
    nodes = [
        Node(bid, role, _unquoted(name), _unquoted(value), "checked='true'" in rest)
        for bid, role, name, value, rest in (line.groups("") for line in lines)
    ]
    return Page(url[1] if url else "", tuple(nodes), "\nThis is part " in text)


def _unquoted(text: str) -> str:
    try:
        return str(ast.literal_eval(text or "''"))
    except (SyntaxError, ValueError):  # The rest of a line that was split may look like a line of its own.
        return text


def in_parts(tree: str, characters: int) -> list[str]:
    """Split between lines. Only a line that is longer than a part is split within."""
    parts: list[str] = []
    for line in tree.split("\n"):
        for start in range(0, len(line), characters):
            piece = line[start : start + characters]
            if parts and len(parts[-1]) + len(piece) < characters:
                parts[-1] += f"\n{piece}"
            else:
                parts.append(piece)
    return parts or [""]
