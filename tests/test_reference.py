"""docs/reference.md is generated, and may not fall behind the code."""

import re
import runpy
from dataclasses import dataclass
from pathlib import Path

import evoh

DOCS = Path(__file__).parent.parent / "docs"
WRITER = runpy.run_path(str(DOCS / "reference.py"))
render = WRITER["render"]


def test_the_page_is_current():
    assert (DOCS / "reference.md").read_text(encoding="utf-8") == render(), "Run `python docs/reference.py`."


def test_the_api_page_is_current_and_explains_every_public_class_and_function():
    page = WRITER["render_api"]()
    assert (DOCS / "api.md").read_text(encoding="utf-8") == page, "Run `python docs/reference.py`."
    assert not re.findall(r"### `([\w.]+)`\n\n[|#]", page)
    assert not re.findall(r"^\| `(?:async )?(\w+)\(.*` \| (?:\*\*Required.\*\*)? ?\|$", page, re.MULTILINE)
    assert "| `usage: Usage` | The tokens" in page


def test_it_holds_settings_hooks_and_options_with_their_help():
    page = render()
    assert "| `workers` † | int >= 1 | `16` | Episodes in flight. |" in page
    assert "| `evoh_episode_finished(folder: Path, episode: Episode)` | `None` |" in page
    assert "| `role` | str | `teacher` | The role whose policy acts. |" in page


def test_a_third_partys_plugin_does_not_make_it_stale():
    @dataclass
    class Bonus(evoh.RewardTerm):
        size: float = 1.0

    class Stranger:
        @evoh.hookimpl
        def evoh_rewards(self):
            return {"bonus": Bonus}

    before = render()
    with evoh.use_plugin(Stranger()):
        assert render() == before
