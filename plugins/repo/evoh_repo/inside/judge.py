"""Runs a function's hidden tests in one process, and the function from solution.py in another.

Only arguments and plain results pass between the two. So the solution cannot read the tests, change what they
compare, or choose this program's exit status, which is 0 only when the last test has passed.
"""

import ast
import ctypes
import marshal
import os
import sys
from io import BufferedReader, BufferedWriter

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from typing import Any

PR_SET_DUMPABLE = 4


def plain(value: object) -> object:
    """A subclass such as Counter becomes its base class, so that it can be written as a literal."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    for container in (list, tuple, set):
        if isinstance(value, container):
            return container(map(plain, value))
    return value


def serve(name: str, calls: BufferedReader, results: BufferedWriter) -> None:
    sys.path.insert(0, "")
    function = getattr(__import__("solution"), name)
    while calls.peek():
        arguments, keywords = marshal.load(calls)
        results.write(ascii(plain(function(*arguments, **keywords))).encode() + b"\n")
        results.flush()


def judge(name: str, calls: BufferedWriter, results: BufferedReader) -> None:
    def call(*arguments: "Any", **keywords: "Any") -> object:
        marshal.dump((arguments, keywords), calls)
        calls.flush()
        return ast.literal_eval(results.readline().decode())

    helpers, tests = marshal.loads(sys.stdin.buffer.read())
    if "random" in tests:
        __import__("random").seed(0)
    names: dict[str, object] = {}
    exec(helpers, names)
    names[name] = call
    exec(tests, names)


def main(name: str) -> None:
    if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0):
        sys.exit("prctl(PR_SET_DUMPABLE) failed.")
    (calls_out, calls_in), (results_out, results_in) = os.pipe(), os.pipe()
    # The fork comes before the tests are read, so they are never in the solution's memory.
    if os.fork():
        os.close(calls_out)
        os.close(results_in)
        judge(name, os.fdopen(calls_in, "wb"), os.fdopen(results_out, "rb"))
    else:
        os.close(calls_in)
        os.close(results_out)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        serve(name, os.fdopen(calls_out, "rb"), os.fdopen(results_in, "wb"))


if __name__ == "__main__":
    main(sys.argv[1])
