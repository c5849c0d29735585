"""A method's memory as one JSON file, which names the method and its format version."""

from pathlib import Path
from typing import Generic, TypeVar

from msgspec import Struct

from evoh import InputError, read_json, write_json

FILE_NAME = "memory.json"
VERSION = 1

T = TypeVar("T")


class _Header(Struct):
    version: int = VERSION
    method: str = ""


class _File(Struct, Generic[T]):
    version: int
    method: str
    memory: T
    meta: dict[str, object] = {}
    """Where a stage notes the evaluation splits that the memory has learned from."""


def save_memory(folder: Path, method: str, memory: object) -> None:
    write_json(folder / FILE_NAME, _File(VERSION, method, memory))


def load_memory(path: Path, method: str, kind: type[T]) -> T:
    """Read a folder that `save_memory` wrote, or the file in it."""
    file = path / FILE_NAME if path.is_dir() else path
    owner = read_json(file, _Header).method if file.exists() else ""
    if owner != method:
        whose = f"It was written by {owner}." if owner else f"That is a {FILE_NAME} which {method} saved."
        raise InputError(f"{path} is not a memory of the method {method}. {whose} Name another, or set memory=null.")
    saved: _File[T] = read_json(file, _File[kind])  # type: ignore[valid-type]
    return saved.memory
