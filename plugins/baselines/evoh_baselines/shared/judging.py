"""The self-judging call of the methods that learn without the environment's signal."""

from msgspec import Struct

from evoh import Episode, Models
from evoh_baselines.shared.helpers import Helper, json_as
from evoh_baselines.shared.transcripts import task_of, transcript

JUDGE = Helper(
    "judge",
    "judge",
    """\
Decide from the transcript whether the agent completed its task. Count only effects that the environment's answers \
show, not commands that were merely tried. If in doubt, it failed. Answer with one JSON object:
{"rationale": "<your reasons>", "evidence_step": <number of the deciding command, or null>, \
"success": <true or false>}""",
)


class Verdict(Struct, frozen=True):
    success: bool
    rationale: str = ""


async def judge(episode: Episode, models: Models) -> Verdict | None:
    """The judge sees commands and answers, but neither the agent's own claims nor the true outcome."""
    trace = transcript(episode, thoughts=False)
    return await JUDGE.ask(models, json_as(Verdict), task=task_of(episode), transcript=trace)
