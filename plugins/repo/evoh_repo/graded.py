"""Which of the agent's files count when a repository is graded. The rest is taken from the task."""

import ast
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from evoh_repo.files import Files, folders_of

_TEST_FOLDERS = ("tests", "__tests__", "testdata", "__snapshots__")
_AMBIGUOUS_FOLDERS = ("test", "testing", "spec")
"""`django/test` and `numpy/testing` are code."""
_TEST_FILES = ("conftest.py", "test_*", "*.test.*", "*.spec.*")
_AMBIGUOUS_FILES = ("test*.py", "*_test.*", "*_tests.*", "*_spec.rb")
"""`testimonials.py` and `ab_test.py` are code, so a Python file must also define a test."""
_TEST_NAME = re.compile(r"test(?![a-z])")
_RUNNER_FILES = (
    *(".*", "pytest.ini", "tox.ini", "setup.cfg", "pyproject.toml", "pytest.toml", "noxfile.py"),
    *("sitecustomize*", "usercustomize*", "*.pth", "*.pyc", "*.so", "*.dist-info", "*.egg-info"),
    *("Makefile", "makefile", "GNUmakefile", "Cargo.toml", "build.rs", "go.mod"),
    *("package.json", "node_modules", "jest.config.*", "vitest.config.*", "vite.config.*", "babel.config.*"),
)


def tests_among(files: Files) -> set[str]:
    """The files that are tests, or lie in a folder of tests."""
    tests = {path for path, file in files.items() if _is_test_file(PurePosixPath(path).name, file.data)}
    folders = {str(PurePosixPath(path).parent) for path in tests}
    return tests | {path for path in files if any(_is_test_folder(each, folders) for each in folders_of(path))}


def _is_test_file(name: str, content: bytes) -> bool:
    if _matches(name, _TEST_FILES):
        return True
    named_so = _matches(name, _AMBIGUOUS_FILES)
    if not name.endswith(".py"):
        return named_so
    return (named_so or b"TestCase" in content) and _defines_a_test(content)


def _defines_a_test(source: bytes) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):  # An unknown escape in a string warns.
            nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # It may be written for a later Python.
        return b"def test_" in source
    return any(
        isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and _TEST_NAME.match(node.name) for node in nodes
    )


def _is_test_folder(folder: str, folders_with_tests: set[str]) -> bool:
    parent, _, name = folder.rpartition("/")
    if name in _AMBIGUOUS_FOLDERS:
        return parent in ("", "src") or folder in folders_with_tests
    return _matches(name, (*_TEST_FOLDERS, "test_*"))


class Graded:
    """`path in graded` says whether the agent's version of a file counts."""

    def __init__(self, original: Files, hidden: Files, editable: Sequence[str] | None, installed: set[str]) -> None:
        """`installed` are the modules that the sandbox's Pythons can import."""
        self._original, self._hidden, self._editable = original, hidden, ("*",) if editable is None else editable
        self._tests = tests_among({**original, **hidden})
        self._test_folders = {str(PurePosixPath(path).parent) for path in self._tests}
        helpers = {PurePosixPath(path).stem for path in (*self._tests, *hidden) if path.endswith(".py")}
        self._taken = {*sys.stdlib_module_names, *installed, *helpers, "test", "tests"} - {"__init__"}

    def __contains__(self, path: str) -> bool:
        if path in self._hidden:
            return False
        if path in self._editable:
            return True
        if any(_matches(part, _RUNNER_FILES) for part in path.split("/")) or not _matches(path, self._editable):
            return False
        if path in self._original:
            return path not in self._tests
        return not self._is_new_test(path) and not self._shadows_a_module(path)

    def _is_new_test(self, path: str) -> bool:
        in_tests = any(_is_test_folder(folder, self._test_folders) for folder in folders_of(path))
        return in_tests or _is_test_file(PurePosixPath(path).name, b"")

    def _shadows_a_module(self, path: str) -> bool:
        """A new `unittest.py` or `numpy/`, outside any package, would be imported in place of the real one."""
        parent, _, name = path.removesuffix("/__init__.py").removesuffix(".py").rpartition("/")
        return path.endswith(".py") and name in self._taken and f"{parent}/__init__.py" not in self._original


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
