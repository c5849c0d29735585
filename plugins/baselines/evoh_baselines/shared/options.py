"""Types, defaults and checks of options that several methods take."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from evoh import Method

Amount = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]

MPNET = "sentence-transformers/all-mpnet-base-v2"


def refuse_unused(method: Method, names: Sequence[str], needs: str) -> None:
    """Refuse a value for an option that nothing would read. `needs` is the setting under which it is read."""
    for name in names:
        if getattr(method, name) != getattr(type(method), name):
            raise ValueError(f"{name} has no effect without {needs}. Set that too, or leave {name} out.")
