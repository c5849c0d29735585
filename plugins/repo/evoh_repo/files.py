"""A task's files, held in memory. They reach a file system only inside the sandbox."""

import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

import evoh

PAGE_BYTES = 4096


class File(NamedTuple):
    data: bytes
    """For a link, its target."""
    kind: Literal["file", "program", "link"] = "file"


Files = Mapping[str, File]
"""By their path from the task's folder, with forward slashes."""

_KEY_FILES = ("--exclude=.env", "--exclude=.env.local")
_GIT_MODES: dict[bytes, Literal["file", "program", "link"]] = {b"100755": "program", b"120000": "link"}


def folders_of(path: str) -> list[str]:
    """The folders above a path: "a/b" and "a" for "a/b/c"."""
    return [str(parent) for parent in PurePosixPath(path).parents[:-1]]


def laid_over(below: Files, above: Files) -> Files:
    """Both sets of files. Where one has a file and the other a folder of that name, `above` wins too."""
    folders = {folder for path in above for folder in folders_of(path)}
    kept = (path for path in below if path not in folders and not any(each in above for each in folders_of(path)))
    return {**{path: below[path] for path in kept}, **above}


def size_on_disk(files: Files) -> int:
    return sum(len(file.data) + PAGE_BYTES for file in files.values())


def read_folder(folder: Path, with_ignored: bool = False) -> Files:
    """All but Git's history, what Git ignores, Python's caches and evoh's runs. Links are not followed."""
    files, ignored = {}, set()
    try:
        for parent, folders, names in os.walk(folder, onerror=_raise):
            if not with_ignored and (Path(parent) == folder or ".git" in (*folders, *names)):
                ignored |= _ignored(Path(parent))
            for entries in (folders, names):
                entries[:] = [name for name in entries if not _is_left_out(Path(parent, name), ignored)]
            for path in (Path(parent, name) for name in [*folders, *names]):
                name = path.relative_to(folder).as_posix()
                if path.is_symlink():
                    files[name] = File(bytes(path.readlink()), "link")
                elif path.is_file():
                    files[name] = File(path.read_bytes(), "program" if path.stat().st_mode & 0o100 else "file")
    except OSError as error:
        raise evoh.InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return dict(sorted(files.items()))


def _ignored(folder: Path) -> set[Path]:
    """That is where people keep their keys and virtual environments. `.env` goes too, unless it is committed."""
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", *_KEY_FILES, ".")
    if _is_under_git(folder):
        names = _git(folder, *listing)
    else:  # Its own .gitignore files still hold.
        with tempfile.TemporaryDirectory(prefix="evoh-git-") as empty:
            _git(Path(empty), "init", "--bare", "--template=", ".")
            names = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    return {folder / os.fsdecode(name) for name in names.split(b"\0") if name}


def _is_under_git(folder: Path) -> bool:
    """Not if a repository above ignores the whole folder, since that says nothing of the files in it."""
    if not any((each / ".git").exists() for each in (folder, *folder.parents)):
        return False
    return (folder / ".git").exists() or not _git(folder, "check-ignore", ".", statuses=(0, 1))


def _is_left_out(path: Path, ignored: set[Path]) -> bool:
    """A run holds the solutions of earlier episodes, and changes the task's fingerprint as it grows."""
    is_run = (path / "config.yaml").is_file() and any((path / name).exists() for name in (".lock", "stage.json"))
    return is_run or path in ignored or path.name in (".git", "__pycache__")


def resolve_commit(repository: Path, name: str) -> str:
    return _git(repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").decode().strip()


def read_commit(repository: Path, commit: str) -> Files:
    """The commit's files, without submodules. `git archive` would leave out whatever is marked `export-ignore`."""
    entries = [line.split(maxsplit=3) for line in _git(repository, "ls-tree", "-rz", commit).split(b"\0") if line]
    blobs = [(mode, name, path) for mode, kind, name, path in entries if kind == b"blob"]
    stream = _git(repository, "cat-file", "--batch=%(objectsize)", given=b"".join(blob[1] + b"\n" for blob in blobs))
    files, position = {}, 0
    for mode, _, path in blobs:
        start = stream.index(b"\n", position) + 1
        end = start + int(stream[position:start])
        files[os.fsdecode(path)] = File(stream[start:end], _GIT_MODES.get(mode, "file"))
        position = end + 1
    return files


def _git(repository: Path, *arguments: str, given: bytes = b"", statuses: tuple[int, ...] = (0,)) -> bytes:
    try:
        done = subprocess.run(["git", "-C", repository, *arguments], input=given, capture_output=True, check=False)
    except FileNotFoundError:
        raise evoh.InputError("Your own tasks need Git. Install it, as with `apt install git`.") from None
    if done.returncode not in statuses:
        reason = done.stderr.decode(errors="replace").strip()
        raise evoh.InputError(f"Git cannot read {arguments[-1].removesuffix('^{commit}')} in {repository}: {reason}")
    return done.stdout


def _raise(error: OSError) -> None:
    raise error
