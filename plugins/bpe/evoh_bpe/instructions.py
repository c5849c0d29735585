"""The fixed part of the prompt. A store that is switched off leaves no trace in it."""

from collections.abc import Sequence

from evoh import Briefing, Verb
from evoh_memory.prompts import PromptStyle

ROLE = (
    "You are an agent working towards an objective in a text environment, within a limited number of steps. {sight} "
    "When admissible commands are listed, write a command exactly as it stands there. An invalid action wastes a step, "
    "so do not try the same one again. The episode ends by itself as soon as the objective is met."
)
SIGHT = {
    "turn": "Each turn starts afresh: you see your recent actions but not your earlier reasoning, so you know only "
    "what the turn shows.",
    "conversation": "When the conversation grows long it starts afresh, and of its turns you then see only your "
    "recent actions.",
}
COSTLY = (
    "Besides the environment's commands you have harness actions, which are always allowed though never listed. They "
    "leave the environment as it is, and each uses up a step like any command. Call one when it is likely to save more "
    "than that step, and never for something that the turn already shows."
)
FREE = (
    "Besides the environment's commands you have harness actions, which are always allowed though never listed. They "
    "leave the environment as it is. The first {count} cost no step, and later ones cost a step each."
)
ALWAYS_ON = "Each turn also shows what is known so far ({titles}). Use it to avoid searching or doing anything twice."


def instructions(
    briefing: Briefing, style: PromptStyle, verbs: Sequence[Verb], free_calls: int, titles: Sequence[str]
) -> str:
    """`titles` names the views that are shown on every turn."""
    parts = [ROLE.format(sight=SIGHT[style.layout]), style.about_environment(briefing)]
    if verbs:
        parts.append(about_actions(verbs, free_calls, native=style.calls == "native"))
    if titles:
        parts.append(ALWAYS_ON.format(titles=", ".join(titles)))
    return "\n\n".join(part for part in [*parts, style.reply_format] if part)


def about_actions(verbs: Sequence[Verb], free_calls: int = 0, *, native: bool = False) -> str:
    lines = [f"- {verb.name} [{verb.argument}]: {verb.help}" for verb in verbs]
    if native:
        lines = [f"They are the tools {', '.join(verb.name for verb in verbs)}."]
    return "\n".join([FREE.format(count=free_calls) if free_calls else COSTLY, *lines])
