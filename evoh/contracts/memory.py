"""What methods and stores have in common: something learned that can be saved, loaded and listed."""

from collections.abc import Mapping
from pathlib import Path

from evoh.contracts.errors import InputError


class Memory:
    """The defaults are those of a component that remembers nothing."""

    @property
    def roles(self) -> tuple[str, ...]:
        """The model roles that it calls, apart from the actor."""
        return ()

    def most_calls(self, episodes: int, batches: int) -> int | None:
        """An upper bound on its own model calls over so much play, for dry runs. None if it cannot say."""
        return None if self.roles else 0

    def sizes(self) -> Mapping[str, int]:
        """Entries by category. No categories means that it keeps no memory."""
        return {}

    def save(self, folder: Path) -> None:
        """Write all that it has learned, and the evidence still waiting, into this existing folder."""

    def load(self, path: Path) -> None:
        """Replace its memory with a folder that `save` wrote, or with one file in its own format."""
        if path.is_file():
            raise InputError(f"{type(self).__name__} keeps no memory, so it cannot use {path}. Set memory=null.")
