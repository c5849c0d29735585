"""Which of the agent's files count when a repository is graded. The rest is taken from the task."""

import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase

from evoh_repo.files import Files, folders_of

_TESTS = ("test", "tests", "testing", "testdata", "__tests__", "spec", "conftest.py")
_TEST_FILES = ("test*.py", "test_*", "*_test.*", "*_tests.*", "*.test.*", "*.spec.*")
_RUNNER_FILES = (
    *(".*", "*.ini", "setup.cfg", "setup.py", "pyproject.toml", "pytest.toml", "noxfile.py"),
    *("sitecustomize*", "usercustomize*", "*.pth", "*.pyc", "*.so", "*.dist-info", "*.egg-info"),
    *("Makefile", "makefile", "GNUmakefile", "package.json", "Cargo.toml", "build.rs", "go.mod"),
)
_RUNNER_MODULES = {*sys.stdlib_module_names, "pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"}


def is_test(path: str) -> bool:
    return _any_part_matches(path, (*_TESTS, *_TEST_FILES))


def is_graded(path: str, original: Files, editable: Sequence[str] | None) -> bool:
    """Without `editable`, only files that were there at the start count. A path that it spells out always does."""
    if editable is not None and path in editable:
        return True
    if is_test(path) or _any_part_matches(path, _RUNNER_FILES):
        return False
    if editable is None:
        return path in original
    return any(fnmatchcase(path, pattern) for pattern in editable) and not _shadows_a_module(path, original)


def _any_part_matches(path: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(part, pattern) for part in path.split("/") for pattern in patterns)


def _shadows_a_module(path: str, original: Files) -> bool:
    """A new file or folder such as `unittest.py`, outside any package, would be imported in place of the real one."""
    if path in original:
        return False
    for each in (path, *folders_of(path)):
        parent, _, name = each.rpartition("/")
        in_a_package = f"{parent}/__init__.py" in original
        if name.partition(".")[0] in _RUNNER_MODULES and not in_a_package and f"{each}/__init__.py" not in original:
            return True
    return False
