"""Format version 2 of a log's line, which stores the repeated text of a large record once.

    {"version": 2, "task_id": "train/3", "won": true, ..., "note": "...", "base": "", "packed": "KLUv/..."}

The short fields stay plain. `packed` is a Zstandard frame in base 64, and holds JSON lines: first the other long
fields, then one for each turn, then `null`. `base` names an earlier line of the file, whose text is its dictionary.
"""

import base64
import hashlib
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from evoh.contracts.records import Call, Episode, Turn

COMPACT_VERSION = 2
LONG_PROMPT = 10_000
LONG_EPISODE = 1_000_000
"""A record is compact once one prompt, or all its prompts and results together, have so many characters."""
NOTE = "This record is compact. Read it with evoh.read_episodes, or run: evoh export FILE plain.jsonl --expand"

_LONG_FIELDS = {Episode: ("retrieved", "calls"), Call: ("prompt", "reply")}
_BASE_BYTES = 1_000_000
_RECORDS_PER_BASE = 64
_WINDOW_LOG = 23
_END = b"null\n"
"""The last packed line. Without it, a frame that was cut short could pass for a shorter episode."""


class Packed(Struct):
    """The fields that a compact line has and a plain one lacks."""

    version: int = 1
    base: str = ""
    packed: str = ""

    @property
    def name(self) -> str:
        """What later lines call this one in `base`. It survives moving the line and editing its plain fields."""
        return hashlib.sha256(self.packed.encode()).hexdigest()[:16]


class Base(NamedTuple):
    """A line that refers to no other, and the start of its text."""

    name: str
    text: bytes


def is_large(record: object) -> bool:
    if isinstance(record, Call):
        return len(record.prompt.system) + len(record.prompt.text) >= LONG_PROMPT
    if not isinstance(record, Episode) or not record.turns:
        return False
    prompts = [len(turn.prompt.system) + len(turn.prompt.text) for turn in record.turns]
    return max(prompts) >= LONG_PROMPT or sum(prompts) + sum(len(turn.result) for turn in record.turns) >= LONG_EPISODE


class Encoder:
    """Encodes the records of one file in order. Bases are renewed, so that a record needs at most one other line."""

    def __init__(self) -> None:
        self.base: Base | None = None
        self._uses = 0

    def line(self, record: Any) -> bytes:
        if not is_large(record):
            return msgspec.json.encode(record) + b"\n"
        base = self.base if self._uses < _RECORDS_PER_BASE else None
        fields = asdict(record)
        long_fields = {name: fields.pop(name) for name in _LONG_FIELDS[Episode if "turns" in fields else Call]}
        packed, start = _compress([long_fields, *fields.pop("turns", ())], base)
        if base:
            self._uses += 1
        else:
            # Readers would have to load a very long line again for each record that refers to it.
            self.base = Base(Packed(packed=packed).name, start) if len(packed) <= _BASE_BYTES else None
            self._uses = 0
        fields |= {"version": COMPACT_VERSION, "note": NOTE, "base": base.name if base else "", "packed": packed}
        return msgspec.json.encode(fields) + b"\n"


def expand(line: bytes, head: Packed, decode: Callable[[bytes], Any], base: Base | None) -> Any:
    """The record of a compact line. Damage raises `ValueError`."""
    import zstandard

    fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    del fields["packed"]
    fields["version"] = msgspec.Raw(b"1")
    try:
        lines = io.BufferedReader(_reader(head, base), 1 << 16)
        fields |= msgspec.json.decode(lines.readline(), type=dict[str, msgspec.Raw])
        record, turns = decode(msgspec.json.encode(fields)), msgspec.json.Decoder(Turn)
        seen = ""
        for text in iter(lines.readline, _END):
            turn = turns.decode(text)
            # An observation is mostly the result before it, and one copy in memory is enough.
            turn.observation = seen if turn.observation == seen else turn.observation
            seen = turn.result if turn.kind == "environment" else turn.observation
            record.turns.append(turn)
        lines.read()  # To the end of the frame, where its checksum is.
    except zstandard.ZstdError as error:
        raise ValueError(f"`packed` cannot be read ({error})") from None
    return record


def as_base(head: Packed) -> Base:
    import zstandard

    try:
        return Base(head.name, io.BufferedReader(_reader(head, None)).read(_BASE_BYTES))
    except zstandard.ZstdError as error:
        raise ValueError(f"the line that it refers to cannot be read ({error})") from None


def _compress(parts: list[Any], base: Base | None) -> tuple[str, bytes]:
    """Turn by turn, since the whole text may be many times the size of the episode in memory."""
    import zstandard

    parameters = zstandard.ZstdCompressionParameters.from_level(6, window_log=_WINDOW_LOG, write_checksum=True)
    frame, start = io.BytesIO(), bytearray()
    compressor = zstandard.ZstdCompressor(dict_data=_dictionary(base), compression_params=parameters)
    with compressor.stream_writer(frame, closefd=False) as writer:
        for part in [*parts, None]:
            text = msgspec.json.encode(part) + b"\n"
            start += text[: _BASE_BYTES - len(start)]
            writer.write(text)
    return base64.b64encode(frame.getbuffer()).decode(), bytes(start)


def _reader(head: Packed, base: Base | None) -> Any:
    import zstandard

    frame = base64.b64decode(head.packed, validate=True)
    return zstandard.ZstdDecompressor(dict_data=_dictionary(base)).stream_reader(frame)


def _dictionary(base: Base | None) -> Any:
    import zstandard

    return zstandard.ZstdCompressionDict(base.text, dict_type=zstandard.DICT_TYPE_RAWCONTENT) if base else None
