"""MiniWoB++: small pages that generate their task from a seed."""

from collections.abc import Sequence
from importlib.metadata import distribution, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import evoh
from evoh import Task
from evoh_browser.actions import ON_PAGE, Action
from evoh_browser.sites import Site
from evoh_browser.suite import Outcome, Suite

if TYPE_CHECKING:
    from playwright.sync_api import Page

HOST = "miniwob.invalid"
"""No such host can exist. Its pages are handed to the browser from the `miniwob` package."""
SEEDS = {"train": range(200), "test": range(1_000, 1_020), "unseen": range(1_000, 1_020)}
FORMS = ("choose-list", "click-button", "click-checkboxes", "click-link", "click-option", "enter-text", "login-user")
"""The tasks that the teacher can play."""
NO_TIME_LIMIT = 2**31 - 1
"""The longest timer that a page can set, in milliseconds. A slow model must not lose on time."""


class MiniWob(Suite):
    actions = tuple(ON_PAGE)
    reuses_windows = True

    def __init__(self, families: Sequence[str], unseen: Sequence[str], partial_wins: bool) -> None:
        self._families, self._unseen, self._partial_wins = families, unseen, partial_wins

    def describe(self) -> evoh.EnvironmentInfo:
        by_split = self._by_split()
        played = (*by_split["train"], *by_split["unseen"])
        return evoh.EnvironmentInfo(
            splits=tuple(split for split, families in by_split.items() if families),
            families=played,
            resume="restart",
            teacher="miniwob" if set(played) <= set(FORMS) else None,
            fingerprint=", ".join(f"{name} {version(name)}" for name in ("miniwob", "browsergym-miniwob")),
        )

    def sites(self) -> tuple[Site, ...]:
        return (Site("http", HOST, 80, _pages()),)

    def tasks(self, split: str) -> list[Task]:
        by_split = self._by_split()
        if split not in by_split:
            raise evoh.unknown("split", split, by_split)
        return [Task(f"{split}/{family}/{seed}", split, family) for seed in SEEDS[split] for family in by_split[split]]

    def create(self, task: Task) -> Any:
        _, family, seed = task.id.split("/")
        return _classes()[family](int(seed), base_url=f"http://{HOST}/miniwob/", episode_max_time=NO_TIME_LIMIT)

    def judge(self, gym_task: Any, page: "Page", action: Action) -> Outcome:
        # BrowserGym's `validate` takes a link to "#" for leaving the page, and so loses tasks that were solved.
        if gym_task.page.url.partition("#")[0] != gym_task.url:
            return Outcome(ended=True)
        ended, reward = gym_task.page.evaluate("() => [WOB_DONE_GLOBAL, WOB_RAW_REWARD_GLOBAL]")
        won = reward > 0 if self._partial_wins else reward >= 1
        return Outcome(True, won, max(0.0, float(reward))) if ended else Outcome()

    def _by_split(self) -> dict[str, list[str]]:
        known = _classes()
        families = list(known if list(self._families) == ["all"] else dict.fromkeys(self._families))
        for family in (*families, *self._unseen):
            if family not in known:
                raise evoh.unknown("MiniWoB++ task", family, known, "env.families=all takes every one.")
            if not (file := _pages() / "miniwob" / f"{family}.html").is_file():
                raise evoh.InputError(f"The page {file} is missing. Reinstall the package miniwob.")
        seen = [family for family in families if family not in self._unseen]
        if not seen and not self._unseen:
            raise evoh.InputError("env.families is empty. Name a task, as in env.families=login-user.")
        return {"train": seen, "test": seen, "unseen": list(dict.fromkeys(self._unseen))}


def _pages() -> Path:
    return Path(str(distribution("miniwob").locate_file("miniwob/html"))).resolve()


def _classes() -> dict[str, Any]:
    from browsergym.miniwob import ALL_MINIWOB_TASKS

    return {each.subdomain: each for each in ALL_MINIWOB_TASKS}
