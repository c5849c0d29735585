"""A script for MiniWoB++'s simple forms. It reads only the objective and the page, as a model would."""

import re
from collections.abc import Callable

import evoh
from evoh import Decision, TurnView
from evoh_browser.pages import Node, Page, read_page


class FormTeacher(evoh.Teacher):
    """Plays the seven default MiniWoB++ tasks, and no others."""

    def decide(self, view: TurnView) -> Decision:
        page = read_page(view.observation)
        for pattern, solve in _SOLVERS.items():
            if (asked := re.fullmatch(pattern, view.objective)) and (steps := solve(page, *asked.groups())):
                return _harness_call(view, page, steps) or steps[0]
        return Decision("I have no rule for this page.", "noop()")


def _harness_call(view: TurnView, page: Page, steps: list[Decision]) -> Decision | None:
    """A form of several fields gets a plan at the start, and a check before it is sent."""
    unused = set(view.verbs) - {turn.verb for turn in view.history}
    if view.max_steps - view.step <= len(steps):
        return None
    if "commit" in unused and len(steps) > 2:
        return Decision("This takes several steps.", "commit fill in the form, then send it")
    if "track" in unused and len(steps) == 1 and len(page.with_role("textbox", "checkbox")) > 1 and view.history:
        return Decision("Sending is final, so I check the fields.", "track form")
    return None


def _click(page: Page, name: str, *roles: str) -> list[Decision]:
    matching = [node for node in page.with_role(*roles) if node.name == name]
    return [Decision(f"The page has {name!r}.", f"click({node.bid!r})") for node in matching[:1]]


def _click_link(page: Page, name: str) -> list[Decision]:
    """These links are elements with no name, and their text is on the next line."""
    pairs = zip(page.nodes, page.nodes[1:], strict=False)
    links = [node for node, inside in pairs if node.role == "generic" and inside.name == name]
    return [Decision(f"This link reads {name!r}.", f"click({node.bid!r})") for node in links[:1]]


def _fill(page: Page, values: tuple[str, ...], button: str) -> list[Decision]:
    empty = [(node, value) for node, value in zip(page.with_role("textbox"), values, strict=False) if not node.value]
    fills = [Decision("This field is empty.", f"fill({node.bid!r}, {value!r})") for node, value in empty]
    return fills + _click(page, button, "button")


def _tick(page: Page, wanted: str) -> list[Decision]:
    def is_wrong(node: Node) -> bool:
        return node.checked != (node.name in wanted.split(", "))

    wrong = [node for node in page.with_role("checkbox", "radio") if is_wrong(node)]
    clicks = [Decision(f"{node.name!r} is not as asked.", f"click({node.bid!r})") for node in wrong]
    return clicks + _click(page, "Submit", "button")


def _choose(page: Page, wanted: str) -> list[Decision]:
    lists = [node for node in page.with_role("combobox") if node.value != wanted]
    choices = [Decision("The list shows another.", f"select_option({node.bid!r}, {wanted!r})") for node in lists]
    return choices + _click(page, "Submit", "button")


_SOLVERS: dict[str, Callable[..., list[Decision]]] = {
    r'Click on the "(.+)" button\.': lambda page, name: _click(page, name, "button"),
    r'Click on the link "(.+)"\.': _click_link,
    r'Enter "(.+)" into the text field and press Submit\.': lambda page, text: _fill(page, (text,), "Submit"),
    r'Enter the username "(.+)" and the password "(.+)" into .*': lambda page, *texts: _fill(page, texts, "Login"),
    r"Select (.+) from the list and click Submit\.": _choose,
    r"Select (.+) and click Submit\.": _tick,
}
