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

_BULLET = re.compile(
    r"(?:[-*] +)?\[(?P<id>[A-Za-z_]+-(?P<number>\d{1,9}))\]"
    r"(?:\s+helpful=(?P<helpful>\d{1,9})\s+harmful=(?P<harmful>\d{1,9}))?(?:\s*::)?\s*(?P<text>.*)"
)
_FENCE = "```"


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
        name = _standard_section(section) or "others"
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
    """Read the text form of the authors' files. A bullet may lack the counters, and may run over several lines."""
    playbook, section, ids = Playbook(), "others", set()
    current: Bullet | None = None
    in_code = False
    for number, raw in enumerate(read_text(path).splitlines(), 1):
        line = raw.strip()
        if found := _BULLET.fullmatch(line):
            if found["id"] in ids or found["text"].startswith(("helpful=", "harmful=")):
                raise _unreadable(path, number)
            ids.add(found["id"])
            current = Bullet(
                found["id"], section, found["text"], int(found["helpful"] or 0), int(found["harmful"] or 0)
            )
            playbook.bullets.append(current)
            playbook.added = max(playbook.added, int(found["number"]))
            in_code = line.endswith(_FENCE) and line.count(_FENCE) == 1
        elif line.startswith("#") and not in_code:
            heading = line.strip("# ").lower()
            section, current = _standard_section(heading) or heading or "others", None
        elif line and current:
            current.text = f"{current.text}\n{raw.rstrip()}" if current.text else line
            in_code ^= line.startswith(_FENCE) and line.count(_FENCE) == 1
        elif line:
            raise _unreadable(path, number)
    return playbook


def _unreadable(path: Path, line_number: int) -> InputError:
    return InputError(
        f"Line {line_number} of {path} is neither a `## SECTION` nor a bullet with an id of its own, "
        "such as `[str-00001] TEXT` or `[str-00001] helpful=0 harmful=0 :: TEXT`."
    )


def _standard_section(name: str) -> str | None:
    words = name.lower().replace("_", " ")
    return next((section for section in SLUGS if section in words), None)
