"""What a plugin's hooks return. The hooks themselves are in `evoh/hooks.py`."""

from collections.abc import Callable, Mapping

import pluggy
from msgspec import Struct

hookspec = pluggy.HookspecMarker("evoh")
hookimpl = pluggy.HookimplMarker("evoh")

Components = Mapping[str, str | Callable[..., object]]
"""Names with their classes or functions. A "module:attribute" string is imported on first use."""


class Kind(Struct, frozen=True):
    """A kind of component, such as `Kind("grader", "evoh_graders", Grader)`.

    Plugins then offer graders by implementing `evoh_graders`, `evoh.create("grader", NAME)` builds one, and any option
    annotated `Grader` takes one in config.
    """

    name: str
    hook: str
    """The hook through which plugins offer components of this kind. It returns `Components`."""
    contract: type
    """The base class that these components must have."""


class Command(Struct, frozen=True):
    """A command of the CLI."""

    target: str
    """A function that Typer can run, as "module:attribute"."""
    help: str
    """Its line in `evoh --help`."""
    parses: bool = False
    """The function takes the list of arguments and parses it itself, which starts sooner than Typer."""


class Diagnosis(Struct, frozen=True):
    """One line of `evoh doctor`."""

    ok: bool | None
    """None means that something optional is absent."""
    detail: str
    fix: str = ""
