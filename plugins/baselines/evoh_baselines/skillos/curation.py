"""What follows each task: the verdict, the curator's calls and the review. All go on the episode's record."""

import dataclasses

import msgspec
from msgspec import Struct

from evoh import Briefing, Episode, EpisodeError, Models
from evoh_baselines.shared.helpers import Helper, json_as
from evoh_baselines.shared.judging import judge
from evoh_baselines.shared.transcripts import outcome, task_of, transcript
from evoh_baselines.skillos.repository import Repository, apply, read_calls, show
from evoh_memory import PromptStyle, StyledAgent

JUDGED = "skillos/judged_success"
TOOL_CALLS = "skillos/tool_calls"
"""As JSON, for `learn`. This and the facts below are absent if the curator was not asked."""
CALLS = "skillos/calls"
VALID_CALLS = "skillos/valid_calls"
WRITTEN = "skillos/skills_written"
REPOSITORY_WORDS = "skillos/repository_words"
INPUT_WORDS = "skillos/input_words"
GOOD_CONTENT = "skillos/good_content"
"""Absent unless something was written and reviewed."""

REVIEW_TRIES = 3

CURATE = Helper(
    "curator",
    "skillos/curate",
    """\
You curate skills for an agent that will meet similar tasks. Given its latest attempt, a judge's verdict and the \
skills that it was shown, improve them. A skill is Markdown: YAML front matter with `name` and `description` (when to \
use it), then a body, such as a workflow and when not to use it. Keep each atomic and general, with no ids from this \
task. Answer with a JSON array of tool calls:
{"name": "insert_skill", "arguments": {"skill_name": "...", "content": "..."}}
{"name": "update_skill", "arguments": {"skill_name": "...", "new_name": "...", "new_content": "..."}}
{"name": "delete_skill", "arguments": {"skill_name": "..."}}
An update needs the exact name. Its other two arguments are optional, and new content replaces all of the old.""",
    temperature=1.0,
    max_tokens=4096,
)

REVIEW = Helper(
    "reviewer",
    "skillos/review",
    """\
A curator wrote these skills after an agent's attempt at a task. They are good only if they are abstract rather than a \
copy of the attempt, reusable on other tasks, actionable, and faithful to what happened. Answer with one JSON object:
{"issues": ["<each fault>"], "explanation": "<your reasons>", "good": <true or false>}""",
)


class Review(Struct, frozen=True):
    good: bool


class Executor(StyledAgent):
    """Acts with the retrieved skills. Its copy of the repository only measures the curator's calls."""

    def __init__(
        self, briefing: Briefing, style: PromptStyle, repository: Repository, shown: Repository, review: bool
    ) -> None:
        super().__init__(briefing, style, show(shown), list(shown))
        self._repository, self._shown, self._reviews = dict(repository), shown, review

    async def finish(self, episode: Episode, models: Models) -> None:
        verdict = await judge(episode, models)
        if verdict is None:
            return
        # A tiny curator, like a tiny actor, learns its task from training and not from instructions.
        curate = CURATE if self._style.instructions else dataclasses.replace(CURATE, instructions="")
        sections = {
            "task": task_of(episode),
            "skills": show(self._shown),
            "transcript": transcript(episode),
            "verdict": f"{outcome(verdict.success)}. {verdict.rationale}".strip(),
        }
        calls = await curate.ask(models, read_calls, **sections) or []
        asked = episode.calls[-1].prompt
        valid = [edit for edit in apply(self._repository, calls) if not edit.rejected]
        written = {edit.entry: edit.text for edit in valid if edit.text}
        episode.facts |= {
            JUDGED: verdict.success,
            TOOL_CALLS: msgspec.json.encode(calls).decode(),
            CALLS: len(calls),
            VALID_CALLS: len(valid),
            WRITTEN: len(written),
            REPOSITORY_WORDS: sum(len(f"{name} {text}".split()) for name, text in self._repository.items()),
            INPUT_WORDS: len(f"{asked.system} {asked.text}".split()),
        }
        if written and self._reviews:
            episode.facts[GOOD_CONTENT] = await _review(episode, written, models)


async def _review(episode: Episode, written: Repository, models: Models) -> bool:
    for tried in range(REVIEW_TRIES):
        # Asked again at temperature 0, it would give the same reply.
        reviewer = dataclasses.replace(REVIEW, temperature=1.0) if tried else REVIEW
        review = await reviewer.ask(
            models, json_as(Review), task=task_of(episode), transcript=transcript(episode), skills=show(written)
        )
        if review:
            return review.good
    raise EpisodeError(f"The reviewer gave no readable verdict in {REVIEW_TRIES} tries, so the reward is unknown.")
