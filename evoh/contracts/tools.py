"""Tools with JSON schemas, and the one text form in which a call is recorded and reaches an environment."""

import contextlib
import functools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from evoh.contracts.errors import InputError, unknown

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""What the services accept as a name."""

_CALL = re.compile(r"\s*([^\s{]*)(.*)", re.DOTALL)
_LONGEST_COMPLAINT = 300


class Tool(Struct, frozen=True):
    """A function that a model may call. `parameters` is the JSON schema of its arguments, which are one object."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})

    def __post_init__(self) -> None:
        if not TOOL_NAME.fullmatch(self.name):
            raise InputError(f"A tool cannot be called {self.name!r}. Use up to 64 letters, digits, _ and -.")
        if not isinstance(self.parameters, dict) or self.parameters.get("type") != "object":
            raise InputError(f'The parameters of the tool {self.name!r} must be a JSON schema with "type": "object".')


class ToolCall(Struct, frozen=True):
    """A model's call of a tool. `arguments` is JSON text as the model wrote it, so it may be malformed."""

    name: str
    arguments: str = "{}"
    id: str = ""
    """Pairs the call with its result. The loop fills it in if the policy does not."""

    @classmethod
    def from_action(cls, action: str) -> "ToolCall":
        """Split any text into its first word and the rest. Nothing is checked."""
        name, arguments = _CALL.findall(action)[0]
        return cls(name, arguments.strip() or "{}")

    @property
    def action(self) -> str:
        """The call as one line of text, as in `read {"id": "C1"}`. Malformed arguments stay as they were written."""
        try:
            return f"{self.name} {json.dumps(self.parse(), ensure_ascii=False)}"
        except ValueError:
            return f"{self.name} {self.arguments}"

    def parse(self) -> dict[str, Any]:
        """The arguments. Raises `ValueError`, with a message for the model, unless they are one JSON object."""
        try:
            return msgspec.json.decode(self.arguments.strip() or "{}", type=dict[str, Any])
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f'The arguments of {self.name} must be one JSON object, as in {{"name": "value"}}. {error}.'
            ) from None


def read_call(action: str, tools: Iterable[Tool]) -> tuple[str, dict[str, Any]]:
    """The name and the arguments in an action such as `read {"id": "C1"}`, checked against that tool's schema.

    Anything else raises `ValueError`. Its message is for the agent: return it with `accepted=False`.
    """
    from jsonschema import exceptions
    from referencing.exceptions import Unresolvable

    call = ToolCall.from_action(action)
    schema, arguments = tool_named(call.name, tools).parameters, call.parse()
    errors = []
    # A part of a schema that cannot be applied is no mistake of the agent's, so the tool gets to decide.
    with contextlib.suppress(Unresolvable, re.error, RecursionError):
        for each in _validator(json.dumps(schema)).iter_errors(arguments):
            errors.append(each)
    if error := exceptions.best_match(errors):
        # The complaint starts by quoting the value, which may be a whole file.
        complaint = error.message[-_LONGEST_COMPLAINT:]
        place = f" at {error.json_path.removeprefix('$.')}" if error.absolute_path else ""
        raise ValueError(f"The arguments of {call.name} do not fit its schema{place}: {complaint}.")
    return call.name, arguments


@functools.lru_cache(maxsize=1024)
def _validator(schema_text: str) -> Any:
    """For the first draft in which the schema is valid, since few name theirs. If there is none, it accepts all."""
    from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, SchemaError, validators
    from referencing import Registry

    schema = json.loads(schema_text)
    named = validators.validator_for(schema, Draft202012Validator)
    schema.pop("$schema", None)  # Or a reference to the root would go back to the stock validator.
    for draft in (named, Draft7Validator, Draft4Validator):
        with contextlib.suppress(SchemaError):
            draft.check_schema(schema, format_checker=None)
            keywords = {"pattern": _pattern, "type": functools.partial(_type, draft.VALIDATORS["type"])}
            # With a registry of its own, the validator never downloads a schema that `$ref` names.
            return validators.extend(draft, keywords)(schema, registry=Registry())
    return named({})


def _type(check: Any, validator: Any, types: object, value: object, schema: dict[str, Any]) -> Iterator[Exception]:
    if not (value is None and schema.get("nullable")):  # As OpenAPI writes it.
        yield from check(validator, types, value, schema)


def _pattern(validator: Any, pattern: str, value: object, schema: object) -> Iterator[Exception]:
    """JSON Schema's patterns are JavaScript's, but Python's tools publish their own. A match in either will do."""
    from jsonschema import ValidationError

    readable = False
    with contextlib.suppress(re.error):
        if not isinstance(value, str) or re.search(pattern, value):
            return
        readable = True
    from regress import Regex, RegressError

    with contextlib.suppress(RegressError):
        if Regex(pattern, "u").find(str(value)) is not None:
            return
        readable = True
    if readable:
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def tool_named(name: str, tools: Iterable[Tool]) -> Tool:
    """Raises `ValueError`, with a message for the model, if there is none."""
    by_name = {tool.name: tool for tool in tools}
    if not name:
        raise ValueError(f"That could not be read as a tool's name with JSON arguments. Choices: {', '.join(by_name)}.")
    if name not in by_name:
        raise ValueError(str(unknown("tool", name[:_LONGEST_COMPLAINT], by_name)))
    return by_name[name]


def in_words(tools: Iterable[Tool]) -> str:
    """One line for each tool, with its schema."""
    return "\n".join(
        f"- {tool.name}: {tool.description} Arguments: {json.dumps(tool.parameters, ensure_ascii=False)}"
        for tool in tools
    )
