"""Writes reference.md from the code. Run `python docs/reference.py`; a test fails while the page is stale."""

import inspect
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import evoh
from evoh.config.settings import EVALUATION_ONLY, Settings
from evoh.plugins.hookspecs import Hooks
from evoh.plugins.inventory import (
    OptionInfo,
    attribute_docstrings,
    describe_components,
    describe_options,
    own_docstring,
)
from evoh.plugins.options import options_of
from evoh.plugins.registry import Plugin, registry
from evoh.runtime.reward import Weighting

PAGE = Path(__file__).with_suffix(".md")
RECORDS = (evoh.Episode, evoh.Turn, evoh.TrainingProgress, evoh.StoreReply, evoh.Observation, evoh.EnvironmentInfo)

INTRODUCTION = """# Reference

Generated from the code by `python docs/reference.py`. `evoh plugins KIND NAME` prints the same for any installed
component. An option marked † cannot change results, so it may differ when a run resumes.

[Settings](#settings) · [Components](#components) · [Commands](#commands) · [Hooks](#hooks) · [Records](#records)"""


def render() -> str:
    return "\n\n".join([INTRODUCTION, *_settings(), *_components(), *_commands(), *_hooks(), *_records()]) + "\n"


def _settings() -> Iterator[str]:
    yield "## Settings"
    yield (
        "Each is a key of an experiment's YAML, or `KEY=VALUE` on the command line. A stage's entry may set any of "
        f"them for itself. At the top of an experiment, {_listed(EVALUATION_ONLY)} reach only its evaluations."
    )
    yield _options(_described(Settings))
    yield "These shipped defaults lie under every experiment and every `evoh eval`:"
    lines = Path(registry().find("experiment", "defaults").target).read_text(encoding="utf-8").splitlines()
    yield "\n".join(["```yaml", *(line for line in lines if not line.startswith("#")), "```"])
    yield "Every entry under `reward` takes these keys beside the term's own options:"
    yield _options(_described(Weighting))


def _components() -> Iterator[str]:
    yield "## Components"
    yield "A component is a name, or a mapping of `name` and options: `policy=openai policy.model=NAME`."
    ours = {plugin.name for plugin in registry().plugins if _is_ours(plugin)}
    for kind in registry().kinds:
        yield f"### {registry().kinds[kind].hook.removeprefix('evoh_').title()}"
        for component in describe_components([kind], with_help=True):
            if component.plugin in ours:
                if component.error:
                    raise SystemExit(component.error)
                yield f"#### `{component.name}` ({component.plugin})"
                yield from filter(None, (component.help, _options(component.options)))


def _commands() -> Iterator[str]:
    yield "## Commands"
    entries = [entry for entry in registry().entries("command") if _is_ours(entry.plugin)]
    yield _table(("Command", "What it does"), [(f"`evoh {entry.name}`", entry.target.help) for entry in entries])


def _hooks() -> Iterator[str]:
    yield "## Hooks"
    yield "Mark each with `@evoh.hookimpl`. One may take fewer arguments than are listed."
    rows = []
    for name, hook in vars(Hooks).items():
        if name.startswith("evoh_"):
            _, *parameters = inspect.signature(hook).parameters.values()
            arguments = ", ".join(f"{each.name}: {_annotation(each.annotation)}" for each in parameters)
            result = _annotation(inspect.signature(hook).return_annotation)
            rows.append((f"`{name}({arguments})`", f"`{result}`", own_docstring(hook)))
    yield _table(("Hook", "Returns", "Meaning"), rows)
    yield '`Components` maps each name to a class, a function, or a `"module:attribute"` string imported on first use.'


def _records() -> Iterator[str]:
    yield "## Records"
    for record in RECORDS:
        notes = attribute_docstrings(record)
        rows = [(f"`{k}`", f"`{_annotation(kind)}`", notes.get(k, "")) for k, kind in record.__annotations__.items()]
        for name, member in vars(record).items():
            if isinstance(member, property) and member.fget:
                kind = inspect.signature(member.fget).return_annotation
                rows.append((f"`{name}`", f"`{_annotation(kind)}`", f"Derived. {member.__doc__ or ''}"))
        yield from (f"### `evoh.{record.__name__}`", own_docstring(record), _table(("Field", "Type", "Meaning"), rows))


def _is_ours(plugin: Plugin) -> bool:
    layout = tomllib.loads((PAGE.parent.parent / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["evoh"]
    ours = plugin.module.partition(".")[0] in {"evoh", *(f"evoh_{name}" for name in layout["bundled"])}
    if ours and plugin.error:
        raise SystemExit(f"The {plugin} failed to load: {plugin.error}")
    return ours


def _described(record: Callable[..., object]) -> list[OptionInfo]:
    return describe_options(record, options_of(record), with_help=True)


def _options(options: Sequence[OptionInfo]) -> str:
    rows = [
        (f"`{each.name}`{' †' * each.operational}", each.type, f"`{each.shown_default}`", each.help) for each in options
    ]
    return _table(("Key", "Type", "Default", "Meaning"), rows) if rows else ""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))


def _annotation(kind: object) -> str:
    """Without module paths, which differ between Python versions."""
    text = inspect.formatannotation(kind).replace(inspect.formatannotation(evoh.Components), "Components")
    return re.sub(r"\b(?:\w+\.)+(?=\w)", "", text)


def _listed(names: Iterable[str]) -> str:
    *most, last = (f"`{name}`" for name in names)
    return f"{', '.join(most)} and {last}"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
