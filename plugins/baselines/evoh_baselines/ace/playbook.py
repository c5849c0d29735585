"""ACE's playbook, and its text form."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from evoh import Edit, InputError, read_text

SLUGS = {
    "strategies": "str",
    "formulas": "cal",
    "code snippets": "code",
    "common mistakes": "err",
    "heuristics": "prob",
    "context clues": "ctx",
    "others": "misc",
}
CATEGORY = "bullets"

_LINE = re.compile(r"\[([a-z_]+-\d{5,9})\] helpful=(\d{1,9}) harmful=(\d{1,9}) :: (.+)")


class Bullet(Struct):
    id: str
    section: str
    text: str
    helpful: int = 0
    harmful: int = 0

    @property
    def line(self) -> str:
        return f"[{self.id}] helpful={self.helpful} harmful={self.harmful} :: {self.text}"

    @property
    def counts(self) -> dict[str, str]:
        return {"helpful": str(self.helpful), "harmful": str(self.harmful)}


class Playbook(Struct):
    bullets: list[Bullet] = []
    added: int = 0
    """The highest number given out. Numbers run through all sections and are never reused."""
    tasks_seen: int = 0

    def text(self) -> str:
        sections: dict[str, list[str]] = {}
        for bullet in self.bullets:
            sections.setdefault(bullet.section, []).append(bullet.line)
        return "\n\n".join("\n".join([f"## {name.upper()}", *lines]) for name, lines in sections.items())

    def statistics(self) -> str:
        unused = sum(not bullet.helpful and not bullet.harmful for bullet in self.bullets)
        doubtful = sum(bullet.harmful >= max(1, bullet.helpful) for bullet in self.bullets)
        return f"{len(self.bullets)} bullets, {unused} never tagged, {doubtful} at least as often harmful as helpful"

    def cited_in(self, text: str) -> list[Bullet]:
        return [bullet for bullet in self.bullets if bullet.id in text]

    def add(self, section: str, text: str, evidence: tuple[str, ...]) -> Edit:
        name = _section(section)
        self.added += 1
        self.bullets.append(bullet := Bullet(f"{SLUGS[name]}-{self.added:05}", name, " ".join(text.split())))
        return Edit("add", CATEGORY, bullet.id, bullet.text, {"section": name}, evidence=evidence)

    def tag(self, bullet_id: str, tag: str, evidence: tuple[str, ...]) -> list[Edit]:
        bullet = next((bullet for bullet in self.bullets if bullet.id == bullet_id), None)
        if bullet is None or tag not in ("helpful", "harmful"):
            return []
        bullet.helpful += tag == "helpful"
        bullet.harmful += tag == "harmful"
        return [Edit("update", CATEGORY, bullet.id, bullet.text, bullet.counts, evidence=evidence)]

    def merge(self, group: Sequence[Bullet], text: str) -> Edit:
        """Fold the group into its first bullet."""
        first, *rest = group
        first.text = " ".join(text.split())
        for bullet in rest:
            first.helpful += bullet.helpful
            first.harmful += bullet.harmful
            self.bullets.remove(bullet)
        return Edit("merge", CATEGORY, first.id, first.text, first.counts, tuple(bullet.id for bullet in rest))


def read_playbook(path: Path) -> Playbook:
    """Read the text form, which is also the authors' file."""
    playbook, section = Playbook(), "others"
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if line.startswith("#"):
            section = _section(line)
        elif (found := _LINE.fullmatch(line)) and all(bullet.id != found[1] for bullet in playbook.bullets):
            playbook.bullets.append(Bullet(found[1], section, found[4], int(found[2]), int(found[3])))
            playbook.added = max(playbook.added, int(found[1].rpartition("-")[2]))
        elif line:
            raise InputError(
                f"Line {number} of {path} is neither a `## SECTION` nor a bullet with an id of its own, "
                "such as `[str-00001] helpful=0 harmful=0 :: TEXT`."
            )
    return playbook


def _section(name: str) -> str:
    words = name.lower().replace("_", " ")
    return next((section for section in SLUGS if section in words), "others")
