"""A live page's accessibility tree, by BrowserGym's own functions."""

from browsergym.core import observation
from browsergym.utils.obs import IGNORED_AXTREE_ROLES, flatten_axtree_to_str
from playwright.sync_api import Error, Page

TRIES = 5
RETRY_MILLISECONDS = 500


def read_tree(page: Page) -> str:
    """A page that is loading may lose a frame while it is read, so it is read again."""
    for _ in range(TRIES - 1):
        try:
            return _read(page, lenient=False)
        except (Error, observation.MarkingError):
            page.wait_for_timeout(RETRY_MILLISECONDS)
            observation._post_extract(page)
    return _read(page, lenient=True)


def _read(page: Page, lenient: bool) -> str:
    page.wait_for_load_state("domcontentloaded")
    observation._pre_extract(page, lenient=lenient)
    elements = observation.extract_dom_extra_properties(observation.extract_dom_snapshot(page), scale_factor=1)
    tree = observation.extract_merged_axtree(page)
    observation._post_extract(page)
    for node in tree["nodes"]:
        # BrowserGym leaves out a `span` or `div` with no properties, but many pages use them as links and buttons.
        if node["role"]["value"] == "generic" and elements.get(node.get("browsergym_id"), {}).get("clickable"):
            node.setdefault("properties", []).append({"name": "clickable", "value": {"value": True}})
    # An InlineTextBox only repeats its parent's text.
    return str(flatten_axtree_to_str(tree, ignored_roles=[*IGNORED_AXTREE_ROLES, "InlineTextBox"]))
