"""Components in local files. A run keeps to the text that it was planned with, however the files are edited."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from msgspec import Struct

from evoh.contracts.paths import typed_path
from evoh.contracts.seeds import digest


class LocalFile(Struct, frozen=True):
    path: str
    source: bytes


_pinned: ContextVar[dict[str, LocalFile] | None] = ContextVar("pinned", default=None)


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
    return dict(_pinned.get() or {})


def source_digest(name: str) -> str:
    return digest(_read(name.rpartition(":")[0]).source)


def import_file(where: str) -> ModuleType:
    file = _read(where)
    name = f"evoh_local_{digest([file.path, file.source])}"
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


def _read(where: str) -> LocalFile:
    known = _pinned.get()
    known = {} if known is None else known
    if where not in known:
        path = typed_path(where)
        known[where] = LocalFile(str(path.resolve()), path.read_bytes())
    return known[where]
