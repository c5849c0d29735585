"""What decides a stage's result apart from its config, as `stage.json` keeps it."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

_WORDING = {"code": "the code of {}", "data": "the data of {}", "servers": "the server of {}", "models": "the model {}"}


class Origin(Struct, kw_only=True):
    """Fingerprints of what made a stage, and the stages that it builds on. An empty one is unknown, and matches any."""

    code: dict[str, str] = {}
    """The user's files, other people's plugins, and what those import."""
    data: dict[str, str] = {}
    """The files that options and code name, and the list of tasks. One that the stage itself changed is unknown."""
    servers: dict[str, str] = {}
    """The address that answers each role, and that of any other component."""
    models: dict[str, str] = {}
    """The revision of each model from a hub."""
    release: str = ""
    """The version of evoh, and in a Git clone its commit."""
    own_plugins: dict[str, str] = {}
    """evoh's own plugins, in a clone. They count within one `release`, where a change is an edit and no upgrade."""
    plugins: dict[str, str] = {}
    """Other plugins, each as a whole. They count for a record with no `release`, which knows no more of them."""

    def changes(self, other: "Origin") -> list[str]:
        """What differs between the two, such as "the code of grader.py". An upgrade of evoh is no difference."""
        found = [
            wording.format(name)
            for part, wording in _WORDING.items()
            for name in _differing(getattr(self, part), getattr(other, part))
        ]
        edited = _differing(self.own_plugins, other.own_plugins) if self.release == other.release else ()
        replaced = () if self.release and other.release else _differing(self.plugins, other.plugins)
        return found + [f"the code of the plugin {name}" for name in (*edited, *replaced)]

    def built_on(self, earlier: "Origin") -> "Origin":
        """This with what an earlier stage adds."""
        parts = [*_WORDING, "plugins", *(["own_plugins"] if self.release == earlier.release else [])]
        return replace(self, **{part: getattr(earlier, part) | getattr(self, part) for part in parts})


def _differing(one: dict[str, str], other: dict[str, str]) -> Iterator[str]:
    return (name for name, value in one.items() if value and other.get(name) and other[name] != value)
