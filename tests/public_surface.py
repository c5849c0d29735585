"""Lists all that a program may rely on. Run under a release, it prints that release's `stored/vN/surface.json`."""

import contextlib
import inspect
import io
import json
import re

import evoh
import evoh.testing
import evoh_bpe
from evoh.cli.main import main
from evoh.plugins.registry import registry


def parameters(function):
    """As in ["task", "repeat=", "*method="]: `=` marks a default, `*` a keyword and `/` a position."""
    marks = {"POSITIONAL_ONLY": "/", "KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [f"{marks.get(each.kind.name, '')}{each.name}{'=' * (each.default is not each.empty)}" for each in found]


def names():
    public = [(module, name) for module in (evoh, evoh.testing) for name in module.__all__]
    found = {}
    for module, name in [*public, (evoh_bpe, "Stores"), (evoh_bpe, "Session")]:
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        ours = getattr(thing, "__module__", "").startswith("evoh")
        found[path] = parameters(thing) if ours and name != "Session" else []
        if ours and inspect.isclass(thing):
            members = {member for base in thing.__mro__ if base.__module__.startswith("evoh") for member in vars(base)}
            for member in sorted(each for each in members if not each.startswith("_")):
                value = getattr(thing, member)
                found[f"{path}.{member}"] = parameters(value) if inspect.isfunction(value) else []
    return found


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main(arguments)
    return out.getvalue()


def flags(command):
    return sorted(set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", printed(*command.split(), "--help"), re.MULTILINE)))


def surface():
    from evoh.config.settings import Settings

    listing = json.loads(printed("plugins", "--json"))
    hooks = {name: hook for name, hook in vars(registry().manager.hook).items() if hook.spec}
    return {
        "names": names(),
        "hooks": {name: list(hook.spec.argnames) for name, hook in hooks.items()},
        "commands": {entry.name: flags(entry.name) for entry in registry().entries("command")},
        "options": {
            f"{each['kind']} {each['name']}": [option["name"] for option in each["options"]]
            for each in listing["components"]
        },
        "config": {"settings": list(Settings.__dataclass_fields__), "experiments": listing["experiments"]},
    }


if __name__ == "__main__":
    sections = [
        f'"{title}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(each)}" for key, each in part.items())
        + "\n}"
        for title, part in surface().items()
    ]
    print("{" + ",\n".join(sections) + "}")
