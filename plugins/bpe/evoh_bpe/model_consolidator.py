"""The consolidator `model`: a language model decides what becomes of each note, and builds the bank from episodes."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import evoh
from evoh import Count, Edit, Entry, Evidence, Models
from evoh_bpe.consolidator_prompts import Limits, build_request, review_request
from evoh_bpe.consolidator_replies import read_edits
from evoh_bpe.rules import PaperConsolidator
from evoh_memory.bank import CATEGORIES, PRIORS

ROLE = "consolidator"
REPLY_TOKENS = 8192


@dataclass
class ModelConsolidator(PaperConsolidator):
    """One call a round reviews the notes. Four more, one a category, build the bank at first and now and then."""

    rebuild_every: Count | None = 10
    """Build again after so many rounds. A bank with no skills is always built."""
    notes: Count = 64
    """The most distinct notes in a round, the most repeated first. The rest become skills as they are."""
    episodes: Count = 24
    """The most episodes shown in one call."""
    entries: Count = 80
    """The most entries of the bank shown in one call, the most relevant first."""

    roles = (ROLE,)

    def most_calls(self, episodes: int, batches: int) -> int:
        return batches * (1 + len(CATEGORIES))

    async def consolidate(
        self, evidence: Sequence[Evidence], entries: Sequence[Entry], models: Models
    ) -> Sequence[Edit] | None:
        if not evidence:
            return []
        # The review goes last, so that a note's correction stands over what a build says of the same entry.
        categories = [*(CATEGORIES if self._builds(evidence, entries) else ()), None]
        # Wait for every call even if one fails, since a cancelled call is still billed.
        outcomes = await asyncio.gather(
            *(self._ask(category, evidence, entries, models) for category in categories), return_exceptions=True
        )
        faults = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
        if fatal := [fault for fault in faults if not isinstance(fault, evoh.EpisodeError)]:
            raise fatal[0]
        answers = [outcome for outcome in outcomes if isinstance(outcome, list)]
        if len(answers) == len(categories):
            return [edit for answer in answers for edit in answer]
        reason = faults[0] if faults else "A reply was malformed: see calls.jsonl."
        evoh.warn(f"nothing was consolidated, and the evidence of {len(evidence)} episodes waits. {reason}")
        if faults:
            raise faults[0]
        return None

    def _builds(self, evidence: Sequence[Evidence], entries: Sequence[Entry]) -> bool:
        finished = evidence[-1].round
        due = bool(self.rebuild_every and finished and finished % self.rebuild_every == 0)
        # Findings add priors without a consolidator, so a bank with only priors has never been built.
        return due or all(entry.category == PRIORS for entry in entries)

    async def _ask(
        self, category: str | None, evidence: Sequence[Evidence], entries: Sequence[Entry], models: Models
    ) -> list[Edit] | None:
        """Build this category, or review the notes. A prompt that is too long shows half as much."""
        limits = Limits(self.notes, self.episodes, self.entries)
        max_tokens: int | None = REPLY_TOKENS
        while True:
            if category:
                request = build_request(category, evidence, entries, limits)
            else:
                request = review_request(evidence, entries, limits)
            try:
                read = partial(read_edits, request=request, entries=entries, keep_notes=not self.paper_rules)
                purpose = f"build {category}" if category else "review"
                return await models.ask(ROLE, request.prompt, read, purpose=purpose, max_tokens=max_tokens)
            except evoh.PromptTooLong:
                if limits == limits.halved():
                    raise
                # Some servers count `max_tokens` against the context too.
                limits, max_tokens = limits.halved(), None
