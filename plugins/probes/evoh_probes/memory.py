"""The probes' stores, and a consolidator for a world in which things move."""

from collections.abc import Sequence
from dataclasses import dataclass

from evoh import Briefing, Consolidator, Edit, Entry, Evidence, Finding, Models, Observation, Store, StoreReply, Verb
from evoh_probes.games import DISCOVERY, PLACEMENT

TRACK = Verb(
    "track",
    "thing",
    "repeats what you were told of a thing earlier in this episode. Worth it when that is no longer in view.",
)
REPLAY = Verb(
    "replay", "thing", "repeats all that you saw before this scene. It misses nothing, and costs many tokens."
)
PRIORS = "search_priorities"


@dataclass
class BoxBelief(Store):
    """Remembers which box each thing was said to be in. A thing that is found feeds the search priors."""

    verbs = (TRACK,)

    def __post_init__(self) -> None:
        self._boxes: dict[str, str] = {}

    def open(self, briefing: Briefing) -> "BoxBelief":
        return BoxBelief()

    def watch(self, action: str, observation: Observation) -> Sequence[Finding]:
        self._boxes.update(PLACEMENT.findall(observation.text))
        return [Finding(thing, colour) for thing, colour in DISCOVERY.findall(observation.text)]

    def act(self, verb: str, argument: str) -> StoreReply:
        words = argument.lower().split()
        return self._report([thing for thing in self._boxes if thing in words or "world" in words])

    def view(self) -> StoreReply:
        return self._report(list(self._boxes))

    def _report(self, things: Sequence[str]) -> StoreReply:
        findings = tuple(Finding(thing, self._boxes[thing]) for thing in things)
        text = " ".join(f"The {each.thing} is in the {each.place} box." for each in findings)
        return StoreReply(text or "Nothing has been seen.", findings)


@dataclass
class Transcript(Store):
    """Keeps every observation, and answers with all but the current one."""

    verbs = (REPLAY,)

    def __post_init__(self) -> None:
        self._seen: list[str] = []

    def watch(self, action: str, observation: Observation) -> Sequence[Finding]:
        self._seen.append(observation.text)
        return ()

    def act(self, verb: str, argument: str) -> StoreReply:
        return StoreReply(" ".join(self._seen[:-1]) or "Nothing has been seen.")

    def view(self) -> StoreReply:
        return self.act(REPLAY.name, "")


@dataclass
class LatestPlace(Consolidator):
    """Keeps only the place where each thing was last found. Counting finds is too slow when things move."""

    async def consolidate(
        self, evidence: Sequence[Evidence], entries: Sequence[Entry], models: Models
    ) -> Sequence[Edit]:
        listed = {entry.id: entry.text for entry in entries if entry.category == PRIORS}
        latest = {f"prior:{found.thing}": (found.place, each.task_id) for each in evidence for found in each.findings}
        return [
            Edit("update", PRIORS, prior, place, evidence=(task_id,))
            for prior, (place, task_id) in latest.items()
            if prior in listed and listed[prior] != place
        ]
