"""Reads the records in a tool's output: JSON, tables, `field: value` lines, and sentences that name a field."""

import csv
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

MAX_DEPTH = 8
"""JSON that is nested deeper than this is kept as one value."""

IDENTIFIER = re.compile(r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|\w+(?:[-./]\w+)*")
"""A word, or a token such as `INV-2024-7`, `src/app.py` or an email address."""

# An object is named by its own id, else by a field such as `customer_id`, else by a describing field.
_OWN_IDS, _DESCRIBING = ("id", "uuid"), ("key", "sku", "path", "name", "email")
_FOREIGN_ID = re.compile(r"(\w+?)(?:_id|Id|ID)")
_NUMBER_AS_ID = re.compile(r"^\w+(?: \w+)? \d+$|id\W{1,4}\d", re.IGNORECASE)
_CONTAINERS = frozenset({"data", "item", "result", "row", "record", "entry", "value", "response"})
_JSON_START = re.compile(r'\{\s*"|\[\s*[{"]')
_PAIR = re.compile(r"""(\w[\w.-]{0,63})=("[^"]*"|'[^']*'|[^\s,;]+)""")
_FIELD_LINE = re.compile(r"[-*\s]*(\w[\w .-]{0,40}): +(\S.*)")
_STATEMENTS = (
    re.compile(r"(?:The )?(?P<field>[A-Za-z_ ]{1,40}) of (?P<id>\S+) is (?:now )?(?P<value>.+?)\.?"),
    re.compile(r"(?P<id>\S+?)(?:'s)? (?P<field>[A-Za-z_]+) is (?:now )?(?P<value>.+?)\.?"),
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_RULER = re.compile(r"[-+|:=\s]+")


class Record(NamedTuple):
    """The fields that one output gave for one entity, as in `Record("customer", "17", {"status": "done"})`."""

    kind: str
    """Tells customer 17 from order 17. It is empty where the id has letters, since those are taken to be unique."""
    id: str
    fields: dict[str, str]


def is_identifier(token: str) -> bool:
    """Whether a token names one particular thing, as `C00001`, `17`, `app.py` and `a@b.org` do, and `egg` does not."""
    return any(character.isdigit() or character in "@./" for character in token)


def identifiers(text: str) -> list[str]:
    return [token for token in IDENTIFIER.findall(text) if is_identifier(token)]


def read_output(action: str, text: str) -> Iterator[Record | str]:
    """Split the answer to an action into records and, for whatever is no record, sentences."""
    decoder, position, searched_to = json.JSONDecoder(strict=False), 0, 0
    while start := _JSON_START.search(text, searched_to):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except ValueError:
            # Output is often cut off. The whole objects inside it are still found by the next searches.
            searched_to = start.start() + 1
            continue
        except RecursionError:
            break
        yield from _read_text(action, text[position : start.start()])
        yield from _read_json(action, value)
        position = searched_to = end
    yield from _read_text(action, text[position:])


def _read_json(action: str, value: Any) -> Iterator[Record]:
    """An object with no id of its own is about the thing that the action names. Other loose fields go by the action."""
    subject = _subject_of(action)
    if subject and isinstance(value, dict) and not any(isinstance(inner, list | dict) for inner in value.values()):
        has_id = any(name.lower() in _OWN_IDS or _FOREIGN_ID.fullmatch(name) for name in value)
        value = value if has_id else {"id": subject} | value
    records: list[Record] = []
    if loose := _flatten(value, "", _kind_named_by(action), records, MAX_DEPTH):
        yield Record("", action or "start", loose)
    yield from records


def _subject_of(action: str) -> str | None:
    """The one id in `migrate C7`, `get customer 7` or `get {"id": 7}`. The 7 of `list limit=7` is none."""
    named = set(identifiers(action))
    if len(named) != 1:
        return None
    name = named.pop()
    return name if not name.isdigit() or _NUMBER_AS_ID.search(action) else None


def _flatten(value: Any, path: str, kind: str, records: list[Record], depth: int) -> dict[str, str]:
    """Move the objects that have an id into `records`, and return the rest as fields with dotted names."""
    objects = value if isinstance(value, list) else [value]
    if not depth or not objects or not all(isinstance(each, dict) and each for each in objects):
        return {path or "result": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}
    id_field = _id_field(objects)
    rest: dict[str, str] = {}
    for index, each in enumerate(objects):
        fields: dict[str, str] = {}
        for name, inner in each.items():
            if isinstance(inner, dict) and is_identifier(name) and not id_field:
                # The object maps ids to records, as in {"C00001": {"status": "new"}}.
                fields |= _flatten({"id": name} | inner, name, kind, records, depth - 1)
            elif name != id_field:
                fields |= _flatten(inner, name, _kind_of(name) or kind, records, depth - 1)
        if id_field:
            foreign = _FOREIGN_ID.fullmatch(id_field)
            records.append(_record(_kind_of(foreign[1]) if foreign else kind, str(each[id_field]), fields))
        else:
            prefix = ".".join(filter(None, (path, str(index) if isinstance(value, list) else "")))
            rest |= {f"{prefix}.{name}".removeprefix("."): text for name, text in fields.items()}
    return rest


def _id_field(objects: list[dict[str, Any]]) -> str | None:
    """The field that names each of these objects. It must differ between them, or they would overwrite each other."""
    names = list(objects[0])
    own = [name for name in names if name.lower() in _OWN_IDS]
    describing = [name for usual in _DESCRIBING for name in names if name.lower() == usual]
    for name in (*own, *filter(_FOREIGN_ID.fullmatch, names), *describing):
        values = [each.get(name) for each in objects]
        if all(type(value) in (str, int) and value != "" for value in values) and len(set(values)) == len(values):
            return name
    return None


def _record(kind: str, name: str, fields: dict[str, str]) -> Record:
    return Record(kind if name.isdigit() else "", name, fields)


def _kind_named_by(action: str) -> str:
    """`get_customer 17`, `list customers` and `SELECT * FROM customers` are all about a "customer"."""
    if table := re.search(r"\bfrom\s+(\w+)", action, re.IGNORECASE):
        return _kind_of(table[1])
    leading_words = re.match(r"[A-Za-z_ ]*", action)
    words = re.findall(r"[A-Za-z]+", leading_words[0] if leading_words else "")
    return _kind_of(words[1]) if len(words) > 1 else ""


def _kind_of(name: str) -> str:
    singular = re.sub(r"ies$", "y", name.lower()).removesuffix("s")
    return "" if singular in _CONTAINERS else singular


def _read_text(action: str, text: str) -> Iterator[Record | str]:
    for paragraph in re.split(r"\n\s*\n", text):
        lines = [line.strip() for line in paragraph.splitlines() if not _RULER.fullmatch(line) and line.strip()]
        while lines:
            objects, used = _table(lines) or _field_lines(action, lines) or ([], 0)
            if objects:
                yield from _read_json(action, objects if len(objects) > 1 else objects[0])
            else:
                used = max(used, 1)
                for line in lines[:used]:
                    yield from _read_line(action, line)
            del lines[:used]


def _table(lines: list[str]) -> tuple[list[dict[str, Any]], int] | None:
    """The rows of a table that starts at the first line, and how many lines it has. It needs a column of ids."""
    for delimiter in "|\t,":
        if delimiter not in lines[0]:
            continue
        header = _cells(lines[0], delimiter)
        if _id_field([dict.fromkeys(header, "any")]) is None:
            continue
        objects = []
        for line in itertools.islice(lines, 1, None):
            if len(row := _cells(line, delimiter)) != len(header):
                break
            objects.append(dict(zip(header, row, strict=True)))
        if objects:
            return objects, 1 + len(objects)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line.strip("|")], delimiter=delimiter))]
    except csv.Error:
        return []


def _field_lines(action: str, lines: list[str]) -> tuple[list[dict[str, Any]], int] | None:
    """The `field: value` lines at the start, as objects if they have an id. A repeated field starts the next one."""
    objects: list[dict[str, Any]] = [{}]
    for line in lines:
        if not (match := _FIELD_LINE.fullmatch(line)):
            break
        if match[1] in objects[-1]:
            objects.append({})
        objects[-1][match[1]] = match[2]
    used = sum(map(len, objects))
    if not used:
        return None
    is_record = (used > 1 and _id_field(objects)) or (len(objects) == 1 and _subject_of(action))
    return objects if is_record else [], used


def _read_line(action: str, line: str) -> Iterator[Record | str]:
    if pairs := {name: value.strip("\"'") for name, value in _PAIR.findall(line)}:
        rest = _PAIR.sub("", line)
        others = IDENTIFIER.findall(rest)
        if not others and _id_field([pairs]):
            yield from _read_json(action, pairs)
            return
        # As in "C00001: status=done" and "customer 17: status=done". Any further words would be lost.
        if 0 < len(others) <= 2 and is_identifier(others[-1]) and line.startswith(others[0]):
            yield _record(_kind_of(others[0]) if others[1:] else _kind_named_by(action), others[-1], pairs)
            return
    for sentence in _SENTENCE_END.split(line):
        match = next(filter(None, (pattern.fullmatch(sentence) for pattern in _STATEMENTS)), None)
        if match and is_identifier(match["id"]) and not match["id"].isdigit():
            yield Record("", match["id"], {match["field"].lower(): match["value"]})
        elif IDENTIFIER.search(sentence):
            yield sentence
