"""The policy `stand-in-consolidator`: a script that answers the model consolidator's prompts, for smoke experiments."""

import json
import re
from dataclasses import dataclass

from evoh import InputError, Policy, Reply, Request
from evoh_memory.bank import GENERAL, PRIOR_PREFIX

_MISS = re.compile(r"^- (.+) was hinted at (.+) and found at (.+) \(\d+ times\)$", re.MULTILINE)


@dataclass
class StandInConsolidator(Policy):
    """A fake for smoke experiments. Where a hint missed, it puts the place where the thing was found first."""

    async def reply(self, request: Request) -> Reply:
        if request.purpose != "review" and not request.purpose.startswith("build "):
            raise InputError(f"The policy 'stand-in-consolidator' cannot play the role {request.role!r}.")
        edits: list[dict[str, object]] = [
            {"op": "update", "id": PRIOR_PREFIX + thing, "places": list(dict.fromkeys([found, *hinted.split(", ")]))}
            for thing, hinted, found in _MISS.findall(request.prompt.text)
        ]
        # A bank with no skill would be built again in every round.
        if request.purpose == f"build {GENERAL}":
            edits.append({"op": "add", "text": "Recall before a search."})
        return Reply(json.dumps({"edits": edits}))
