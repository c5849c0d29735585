"""Standard streams that cannot stop a run, whether they are closed, broken or limited to ASCII."""

import errno
import io
import os
import sys
from typing import Any, TextIO

_READER_GONE = (errno.EPIPE, errno.EIO, errno.EBADF)


class _ForgivingFile(io.FileIO):
    """Discards its output once nobody reads it. A full disk still fails standard output, which holds results."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self.fileno() == 1 and error.errno not in _READER_GONE:
                raise
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.fileno())
            return len(data)


def protect_streams(needs_reader: bool = False) -> None:
    """With `needs_reader`, a broken standard output still raises, for a command that only talks to its reader."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            # Otherwise the next file to be opened would get this descriptor, and with it a library's messages.
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", errors="backslashreplace", closefd=False))
        elif stream is getattr(sys, f"__{name}__"):
            stream.reconfigure(errors="backslashreplace")
            if name == "stderr" or (name == "stdout" and not needs_reader):
                setattr(sys, name, _forgiving(stream))


def _forgiving(stream: TextIO) -> TextIO:
    file = io.BufferedWriter(_ForgivingFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(file, stream.encoding, stream.errors, line_buffering=True)
