"""What real servers publish, put into the form that MCP's client, model services and agents can use."""

import contextlib
import json
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

Json = dict[str, Any]


def usable_tool(tool: object) -> Json | None:
    """A listed tool's name, description and schema, or None if it takes no object of arguments."""
    if not isinstance(tool, dict) or not isinstance(tool.get("name"), str) or not tool["name"]:
        return None
    schema, description = tool.get("inputSchema") or {}, tool.get("description")
    if not isinstance(schema, dict):
        return None
    schema = _without_dangling(schema, schema)
    if isinstance(target := _lookup(schema.get("$ref"), schema), dict):  # Chat templates read only `properties`.
        schema = target | {key: value for key, value in schema.items() if key != "$ref"}
    types, properties = schema.get("type", "object"), schema.get("properties") or {}
    if "object" not in (types if isinstance(types, list) else [types]) or not isinstance(properties, dict):
        return None
    schema |= {"type": "object", "properties": {key: {} if v is True else v for key, v in properties.items()}}
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    if not all(isinstance(each, dict | bool) for each in properties.values()):
        return None
    return {
        "name": tool["name"],
        "description": description if isinstance(description, str) else "",
        "inputSchema": schema,
    }


def _lookup(reference: object, root: Json) -> object:
    with contextlib.suppress(Unresolvable, ValueError, TypeError, AttributeError):
        if isinstance(reference, str):
            return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    return None


def _without_dangling(part: Any, root: Json) -> Any:
    """A reference that leads nowhere allows any value. Left in, it would make services refuse every request."""
    if isinstance(part, list):
        return [_without_dangling(each, root) for each in part]
    if not isinstance(part, dict):
        return part
    dangles = isinstance(part.get("$ref"), str) and _lookup(part["$ref"], root) is None
    return {key: _without_dangling(value, root) for key, value in part.items() if not (dangles and key == "$ref")}


def with_data(texts: list[str], data: object) -> str:
    """A result's text, then its structured content unless that only repeats the text."""
    text = "\n".join(texts)
    repeats: list[object] = [text, texts]
    with contextlib.suppress(ValueError, RecursionError):
        blocks = [json.loads(each) for each in texts]
        repeats += [blocks, *blocks]
    # The SDKs wrap a result that is no object, as in {"result": 5}.
    inner = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
    if data is None or (texts and (data in repeats or inner in repeats)):
        return text
    return f"{text}\n{json.dumps(data, ensure_ascii=False)}".lstrip("\n")
