"""Components in local files. A run keeps to the text that it was planned with, however the files are edited."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from msgspec import Struct

from evoh.contracts.paths import typed_path
from evoh.contracts.seeds import digest
from evoh.plugins.sources import Sources


class LocalFile(Struct, frozen=True):
    """A file of the user's code as this process read it, so that a worker runs the same text."""

    path: str
    source: bytes
    imports: str = ""
    """A fingerprint of the modules that it imports."""


_pinned: ContextVar[dict[str, LocalFile] | None] = ContextVar("pinned", default=None)
_neighbours: dict[Path, str] = {}
"""The modules beside local files, with the fingerprints that they had when they were last looked at."""


def is_local(name: str) -> bool:
    """Whether a component's name has the form "file.py:attribute"."""
    return ".py:" in name


@contextlib.contextmanager
def pinned(files: Mapping[str, LocalFile]) -> Iterator[dict[str, LocalFile]]:
    """Within the block each file is read at most once, and these not at all. It yields all that have been read."""
    token = _pinned.set(known := dict(files))
    try:
        yield known
    finally:
        _pinned.reset(token)


def pinned_files() -> dict[str, LocalFile]:
    """The local files that the run has read so far, to hand to a worker."""
    return dict(_pinned.get() or {})


def source_digest(name: str) -> str:
    return digest(read_local(name.rpartition(":")[0]).source)


def import_file(where: str) -> ModuleType:
    file = read_local(where)
    name = f"evoh_local_{digest(file)}"
    if name not in sys.modules:
        # Last, so that it can import its neighbours and they cannot hide an installed package.
        if (folder := str(Path(file.path).parent)) not in sys.path:
            sys.path.append(folder)
        module = ModuleType(name)
        module.__file__ = file.path
        sys.modules[name] = module  # Dataclasses look their module up while it loads.
        try:
            # From the source, since cached bytecode misses an edit made within the same second.
            exec(compile(file.source, file.path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def read_local(where: str) -> LocalFile:
    known = _pinned.get()
    known = {} if known is None else known
    if where not in known:
        path = typed_path(where).resolve()
        source, sources = typed_path(where).read_bytes(), Sources()
        sources.add_file(path, source=source)
        _forget_if_edited(path.parent, {each: found for each, found in sources.paths.items() if each != path})
        known[where] = LocalFile(str(path), source, digest(sources.code))
    return known[where]


def _forget_if_edited(folder: Path, modules: Mapping[Path, str]) -> None:
    """In a process that runs again, such as a notebook's, Python would go on using what it has imported."""
    modules = {path: found for path, found in modules.items() if path.is_relative_to(folder)}
    if edited := [path for path, found in modules.items() if _neighbours.get(path, found) != found]:
        files = {str(path) for path in _neighbours if path.is_relative_to(folder)}
        for name, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get("__file__") in files and not name.startswith(
                ("evoh_local_", "__main__")
            ):
                del sys.modules[name]
        for path in edited:
            Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)
        importlib.invalidate_caches()
    _neighbours.update(modules)
