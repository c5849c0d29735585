"""Messages, tables and progress bars. Text from models and users is never read as markup."""

import contextlib
import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from evoh.contracts.redaction import redacted

SECONDS_BETWEEN_LINES = 30.0
SECONDS_OF_SILENCE = 10.0

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Mask secrets, and write control characters as their codes, so that no terminal obeys them."""
    return _CONTROL.sub(lambda match: _code(ord(match[0])), redacted(text))


def _code(point: int) -> str:
    return f"\\x{point:02x}" if point < 0x100 else f"\\u{point:04x}"


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    """Print a warning. To capture warnings in Python, add a handler to the logger "evoh"."""
    _LOGGER.warning(redacted(message))


class _Saying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}")


_LOGGER = logging.getLogger("evoh")
_LOGGER.addHandler(_Saying())
_LOGGER.setLevel(logging.WARNING)
_LOGGER.propagate = False  # A library that configures the root logger would have each warning printed twice.


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Print text as text. The first `left` columns are left-aligned. A pipe gets full lines, however wide."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(Text(printable(name)), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    console.print(table)
    console.print()


@contextlib.contextmanager
def saying_if_slow(message: str) -> Iterator[None]:
    """Name a phase that is usually over at once, if this time it is not."""
    timer = threading.Timer(SECONDS_OF_SILENCE, say, [message])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextlib.contextmanager
def progress(name: str, total: int, done: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Yield `advance(steps, status)`. A terminal gets a bar, and a log file an occasional line."""
    if sys.stderr is None or not sys.stderr.isatty():
        last = time.monotonic()

        def log(steps: int, status: str) -> None:
            nonlocal done, last
            done += steps
            if time.monotonic() - last > SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                say(f"{name}: {done}/{total} {status}")

        yield log
        return

    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[status]}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(printable(name), total=total, completed=done, status="")
        yield lambda steps, status: bar.update(task, advance=steps, status=printable(status))
