"""ACE's helper calls and their replies."""

from msgspec import Struct

from evoh_baselines.ace.playbook import SLUGS
from evoh_baselines.shared.helpers import Helper, Text

CITE = "Your playbook follows. In your reasoning, cite the id of each bullet that you use."

REFLECT = Helper(
    "reflector",
    "ace/reflect",
    """\
Diagnose an agent's attempt at a task, and tag each playbook bullet that it cited. Answer with one JSON object:
{"error": "<what went wrong, if anything>", "cause": "<why>", "approach": "<what it should do>", \
"insight": "<the lesson to keep>", "bullet_tags": [{"id": "<id>", "tag": "<helpful, harmful or neutral>"}]}""",
    max_tokens=4096,
)

CURATE = Helper(
    "curator",
    "ace/curate",
    f"""\
You curate an agent's playbook. From the reflection, add only the lessons that the playbook lacks, each as one short, \
actionable bullet. You cannot change what is there. The sections are: {", ".join(SLUGS)}. Answer with one JSON object, \
whose list is empty if nothing is new:
{{"reasoning": "<why>", "operations": [{{"type": "ADD", "section": "<section>", "content": "<the bullet>"}}]}}""",
    max_tokens=4096,
)

MERGE = Helper(
    "curator",
    "ace/merge",
    "These bullets of a playbook say nearly the same. Answer with the text of one bullet that keeps all they say.",
)


class Tag(Struct, frozen=True):
    id: str
    tag: str


class Reflection(Struct, frozen=True):
    insight: Text
    error: str | None = None
    cause: str | None = None
    approach: str | None = None
    bullet_tags: tuple[Tag, ...] = ()

    @property
    def text(self) -> str:
        parts = {"Error": self.error, "Cause": self.cause, "Approach": self.approach, "Insight": self.insight}
        return "\n".join(f"{title}: {text}" for title, text in parts.items() if text)


class Operation(Struct, frozen=True):
    type: str
    section: str = ""
    content: str = ""


class Curation(Struct, frozen=True):
    operations: tuple[Operation, ...]
