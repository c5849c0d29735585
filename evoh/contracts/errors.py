"""The errors that evoh explains to a user instead of showing a traceback."""

import difflib
from collections.abc import Iterable

from evoh.contracts.redaction import redacted

MOST_CHOICES_SHOWN = 30


class EvohError(Exception):
    """Stops the run. The message says what broke and how to fix it."""

    exit_status = 1

    def __str__(self) -> str:
        return redacted(super().__str__())


class InputError(EvohError, ValueError):
    """A mistake in the call, the config or an input file."""

    exit_status = 2


class EpisodeError(EvohError):
    """A fault that costs one episode. It is recorded as an error, never as a loss, and retried on resume."""


class PromptTooLong(EpisodeError):
    """Raised by a policy. The loop asks again with less history before it gives the episode up."""


class EpisodesFailed(EvohError):
    """Raised by a stage that ran to its end with some episodes in error. Stages that do not depend on it still run."""


class CapReached(EvohError):
    """The run has spent `max_dollars`."""


def unknown(what: str, name: object, choices: Iterable[str], hint: str = "") -> InputError:
    """Build the error for a name that is not among the choices, with its near matches first."""
    known = sorted(choices)
    near = difflib.get_close_matches(str(name).lower(), known, n=3)
    parts = [f"Unknown {what} {name!r}."]
    if near:
        parts.append(f"Did you mean {' or '.join(map(repr, near))}?")
    if not known:
        parts.append("There are none to choose from.")
    elif len(known) <= MOST_CHOICES_SHOWN:
        parts.append(f"Choices: {', '.join(known)}.")
    return InputError(" ".join([*parts, hint]).strip())
