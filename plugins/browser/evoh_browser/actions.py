"""The allowed actions, and their parser. They are written as in BrowserGym, but are read as data and never run."""

import ast
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta

MAX_CHARACTERS = 20_000

Element = Annotated[str, Meta(pattern=r"\A[a-zA-Z]{0,20}[0-9]{1,9}\Z")]
"""An element's id on the page. Letters name the frames that it is in."""
Pixels = Annotated[float, Meta(ge=-100_000, le=100_000)]
Index = Annotated[int, Meta(ge=0)]
Value = str | float | list[str]


@dataclass(frozen=True)
class Signature:
    parameters: dict[str, object]
    help: str


ON_PAGE = {
    "click": Signature({"bid": Element}, "click an element"),
    "hover": Signature({"bid": Element}, "move the pointer over an element"),
    "fill": Signature({"bid": Element, "value": str}, "replace the text of a field"),
    "select_option": Signature({"bid": Element, "options": str | list[str]}, "choose in a list, by label"),
    "press": Signature({"bid": Element, "key_comb": str}, 'press keys in an element, such as "Enter" or "Control+a"'),
    "drag_and_drop": Signature({"from_bid": Element, "to_bid": Element}, "drag one element onto another"),
    "scroll": Signature({"delta_x": Pixels, "delta_y": Pixels}, "turn the mouse wheel, in pixels"),
    "read": Signature({"part": Index}, "show another part of a page that is too long to show at once"),
    "noop": Signature({}, "wait a moment and look again"),
}
BETWEEN_PAGES = {
    "goto": Signature({"url": str}, "open an address on one of the task's sites"),
    "go_back": Signature({}, "return to the previous page"),
    "tab_focus": Signature({"index": Index}, "switch to an open tab"),
}
ANSWERS = {
    "send_msg_to_user": Signature({"text": str}, "give your answer, or say that the work is done. This ends the task"),
    "report_infeasible": Signature({"reason": str}, "say that the task cannot be done. This ends the task"),
}
SIGNATURES = ON_PAGE | BETWEEN_PAGES | ANSWERS


class Refused(Exception):
    """The action was not carried out. The message is for the agent."""


@dataclass(frozen=True)
class Action:
    name: str
    arguments: tuple[Value, ...]

    def text(self, position: int = 0) -> str:
        return str(self.arguments[position])


def usage(name: str) -> str:
    return f"{name}({', '.join(SIGNATURES[name].parameters)})"


def explained(names: Iterable[str]) -> str:
    return "\n".join(f"{usage(name)}: {SIGNATURES[name].help}" for name in names)


def parse(text: str, allowed: Iterable[str] = SIGNATURES) -> Action:
    """Read one call of an allowed action whose arguments are literals. Raise `Refused` for anything else."""
    names, call = list(allowed), _call(text)
    if call is None or not isinstance(call.func, ast.Name) or call.func.id not in names:
        raise Refused(f'Write one action, as in click("12"). The actions are {", ".join(map(usage, names))}.')
    name = call.func.id
    parameters = SIGNATURES[name].parameters
    given = dict(zip(parameters, call.args, strict=False)) | {str(each.arg): each.value for each in call.keywords}
    if given.keys() != parameters.keys() or len(call.args) + len(call.keywords) != len(parameters):
        raise Refused(f"Write {usage(name)}.")
    try:
        return Action(name, tuple(_literal(given[parameter], kind) for parameter, kind in parameters.items()))
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise Refused(f"Write {usage(name)}, with text in quotes, and ids as the page shows them.") from None


def _call(text: str) -> ast.Call | None:
    if len(text) > MAX_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # An unknown escape in a string warns.
            expression = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return None
    return expression if isinstance(expression, ast.Call) else None


def _literal(node: ast.expr, kind: object) -> Value:
    value = ast.literal_eval(node)
    if kind is Element and type(value) is int:
        value = str(value)
    checked: Value = msgspec.convert(value, kind)
    msgspec.json.encode(checked)  # Half of a surrogate pair cannot be sent to the browser.
    return checked
