"""ExpeL's helper calls."""

from evoh_baselines.shared.helpers import Helper

REFLECT = Helper(
    "reflector",
    "expel/reflect",
    """\
You tried a task and failed. Find the step where the attempt went wrong, and write a new plan that avoids the mistake. \
Name the commands that you will use. Answer in one line, like these two, which come from other tasks:
I kept asking for a tool that was not there. Next time I will look in each place once, and take the tool when I see it.
I delivered the item before preparing it. Next time I will take it, prepare it, and only then deliver it.""",
    max_tokens=512,
)

_OPERATIONS = """
Rules must be general enough to help on other tasks, and must not mention these attempts. Answer with at most 4 \
operations, one on each line, and at most one for each existing rule. End each line with a full stop.
AGREE <number>: <the existing rule, word for word, if these attempts bear it out>
REMOVE <number>: <the existing rule, word for word, if it is wrong or repeats another>
EDIT <number>: <a better wording of that rule>
ADD <next number>: <a new rule, unlike all existing ones>"""

COMPARE = Helper(
    "extractor",
    "expel/compare",
    "You maintain rules for an agent. Compare a success and a failure on one task, and revise the rules so that the "
    "agent avoids such failures." + _OPERATIONS,
)

GENERALISE = Helper(
    "extractor",
    "expel/generalise",
    "You maintain rules for an agent. Find the good habits that these successes share, and revise the rules so that "
    "the agent keeps to them." + _OPERATIONS,
)

LIST_IS_FULL = "The list is full. Remove rules first, and add one only if it is far more useful than those there."
