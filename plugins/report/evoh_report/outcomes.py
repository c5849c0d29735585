"""Sorts episodes by how they ended."""

from evoh import Episode

LOOP_WINDOW = 12
SHORTEST_LOOP = 6
LOOP_REPEATS = 3

WON, ERROR = "won", "error"
FAILURES = {
    "out of steps": "reached the step limit while still trying new actions",
    "loop": f"its last {LOOP_WINDOW} turns used at most {LOOP_WINDOW // LOOP_REPEATS} distinct actions",
    "invalid replies": "at least half of its turns were unreadable or inadmissible",
    "lost": "the environment ended the game",
    ERROR: "the environment or a service failed, which is not counted as a loss",
}


def outcome_of(episode: Episode) -> str:
    """`won`, or the key of `FAILURES` that fits best."""
    if episode.stop == "error":
        return ERROR
    if episode.won:
        return WON
    if episode.stop == "ended":
        return "lost"
    if episode.turns and 2 * sum(turn.kind == "invalid" for turn in episode.turns) >= len(episode.turns):
        return "invalid replies"
    last = [" ".join(turn.action.lower().split()) for turn in episode.turns[-LOOP_WINDOW:]]
    if len(last) >= SHORTEST_LOOP and LOOP_REPEATS * len(set(last)) <= len(last):
        return "loop"
    return "out of steps"
