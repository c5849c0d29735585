"""Loads the installed plugins and looks components up by kind and name."""

import contextlib
import functools
import importlib
import importlib.metadata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pluggy

from evoh.errors import InputError, unknown
from evoh.extras import missing_extra
from evoh.plugins.hookspecs import Hooks
from evoh.plugins.local import import_file, is_local

COMPONENT_HOOKS = {
    "environment": "evoh_environments",
    "policy": "evoh_policies",
    "teacher": "evoh_teachers",
    "store": "evoh_stores",
    "consolidator": "evoh_consolidators",
    "reward": "evoh_rewards",
    "method": "evoh_methods",
    "advantage": "evoh_advantages",
    "stage": "evoh_stages",
    "tracker": "evoh_trackers",
}
_HOOKS = COMPONENT_HOOKS | {"experiment": "evoh_experiments", "command": "evoh_commands", "check": "evoh_doctor_checks"}


@dataclass(frozen=True)
class Plugin:
    """An installed plugin, and why it did not load if it did not."""

    name: str
    module: str
    distribution: str
    version: str = ""
    error: str = ""

    def __str__(self) -> str:
        return f"plugin {self.name!r} ({self.distribution} {self.version})".replace(" )", ")")


@dataclass(frozen=True)
class Registration:
    """One name that a plugin offers."""

    kind: str
    name: str
    target: Any
    plugin: Plugin

    def load(self) -> Any:
        try:
            return import_target(self.target) if isinstance(self.target, str) else self.target
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}.{missing_extra(error)}"
            raise InputError(f"The {self.kind} {self.name!r} of {self.plugin} cannot be loaded: {cause}") from error


class Registry:
    """Every plugin of this process. A broken one is remembered, and matters only when it is asked for."""

    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("evoh")
        self.manager.add_hookspecs(Hooks)
        self.plugins: list[Plugin] = []
        self._entries: dict[str, list[Registration]] = defaultdict(list)

    def load_installed(self) -> None:
        self.add(importlib.import_module("evoh.builtin"), Plugin("evoh", "evoh.builtin", "evoh", kernel_version()))
        points = {}
        # One module may be named twice, by the bundle and by its own distribution. The latter is what gets imported.
        for point in sorted(importlib.metadata.entry_points(group="evoh"), key=lambda p: _origin(p)[0] != "evoh"):
            points[point.value] = point
        for _, point in sorted(points.items()):
            plugin = Plugin(point.name, point.module, *_origin(point))
            try:
                self.add(point.load(), plugin)
            except (Exception, SystemExit) as error:
                self.plugins.append(Plugin(**vars(plugin) | {"error": f"{type(error).__name__}: {error}"}))

    def add(self, source: object, plugin: Plugin) -> None:
        """Register all of a plugin's hooks, or none of them."""
        try:
            self.manager.register(source)
            found = list(self._offers(source, plugin))
        except BaseException:
            if self.manager.is_registered(source):
                self.manager.unregister(source)
            raise
        self.plugins.append(plugin)
        for entry in found:
            self._entries[entry.kind].append(entry)

    def _offers(self, source: object, plugin: Plugin) -> Iterator[Registration]:
        kinds = {hook: kind for kind, hook in _HOOKS.items()}
        for caller in self.manager.get_hookcallers(source) or ():
            for implementation in (each for each in caller.get_hookimpls() if each.plugin is source):
                if not caller.has_spec() and not implementation.optionalhook:
                    raise unknown("hook", caller.name, (name for name in vars(Hooks) if name.startswith("evoh_")))
                if kind := kinds.get(caller.name):
                    offered: Any = implementation.function() or {}
                    yield from (Registration(kind, name, target, plugin) for name, target in offered.items())

    @contextlib.contextmanager
    def using(self, source: object) -> Iterator[None]:
        name = getattr(source, "__name__", type(source).__name__)
        plugin = Plugin(name, getattr(source, "__module__", name), "not installed")
        self.add(source, plugin)
        try:
            yield
        finally:
            self.manager.unregister(source)
            self.plugins = [each for each in self.plugins if each is not plugin]
            for entries in self._entries.values():
                entries[:] = [entry for entry in entries if entry.plugin is not plugin]

    def entries(self, kind: str) -> list[Registration]:
        return sorted(self._entries[kind], key=lambda entry: entry.name)

    def broken(self) -> list[Plugin]:
        return [plugin for plugin in self.plugins if plugin.error]

    def find(self, kind: str, name: str) -> Registration:
        """Look a name up. "file.py:attribute" names a function or class in a local file."""
        if is_local(name):
            return Registration(kind, name, name, Plugin(name.rpartition(":")[0], "", "a local file"))
        found = [entry for entry in self._entries[kind] if entry.name == name]
        if len(found) > 1:
            owners = " and ".join(str(entry.plugin) for entry in found)
            raise InputError(f"The {kind} {name!r} is offered by both {owners}. Uninstall or rename one.")
        if not found:
            failures = " ".join(f"It may be in {p}, which failed to load: {p.error}." for p in self.broken())
            raise unknown(kind, name, {entry.name for entry in self._entries[kind]}, failures)
        return found[0]


@functools.cache
def registry() -> Registry:
    loaded = Registry()
    loaded.load_installed()
    return loaded


def use_plugin(source: object) -> contextlib.AbstractContextManager[None]:
    """Register a module or object with hooks for the length of a `with` block, with no packaging."""
    return registry().using(source)


@functools.cache
def kernel_version() -> str:
    try:
        return importlib.metadata.version("evoh")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def import_target(target: str) -> Any:
    """Import "module:attribute" or "file.py:attribute"."""
    where, _, attribute = target.rpartition(":")
    module = import_file(where) if where.endswith(".py") else importlib.import_module(where)
    return functools.reduce(getattr, attribute.split("."), module)


def _origin(point: importlib.metadata.EntryPoint) -> tuple[str, str]:
    return _distribution_label(point.dist) if point.dist else ("unknown", "")


@functools.cache
def _distribution_label(distribution: importlib.metadata.Distribution) -> tuple[str, str]:
    metadata = distribution.metadata
    return metadata["Name"], metadata["Version"]
