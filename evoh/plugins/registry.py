"""Loads the installed plugins, and looks up what they offer by kind and name."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.metadata
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pluggy

from evoh.contracts.errors import InputError, unknown
from evoh.plugins.extras import missing_extra
from evoh.plugins.hookspecs import Hooks, Kind, hookspec
from evoh.plugins.local import import_file, is_local

# Plugins offer these by name too, but config does not build them, so they are not kinds of component.
_OTHER_OFFERS = {"experiment": "evoh_experiments", "command": "evoh_commands", "check": "evoh_doctor_checks"}


@dataclass(frozen=True)
class Plugin:
    """An installed plugin."""

    name: str
    module: str
    distribution: str
    version: str = ""
    error: str = ""
    """Why it failed to load, if it did."""

    def __str__(self) -> str:
        return f"plugin {self.name!r} ({self.distribution} {self.version})".replace(" )", ")")


@dataclass(frozen=True)
class Registration:
    """One name that a plugin offers."""

    kind: str
    name: str
    target: Any
    """What the plugin's hook gave for this name."""
    plugin: Plugin

    def load(self) -> Any:
        """The target, imported if it is a "module:attribute" string."""
        try:
            return import_target(self.target) if isinstance(self.target, str) else self.target
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}.{missing_extra(error)}"
            raise InputError(f"The {self.kind} {self.name!r} of {self.plugin} cannot be loaded: {cause}") from error


class Registry:
    """Every plugin of this process. A plugin that fails to load is an error only for a run that needs it."""

    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("evoh")
        self.manager.add_hookspecs(Hooks)
        self.plugins: list[Plugin] = []
        self.kinds: dict[str, Kind] = {}
        self._offers: list[Registration] = []
        self._entries: dict[str, list[Registration]] = {}

    def load_installed(self) -> None:
        # The kernel's own plugin is loaded by name like any other, since it builds on the layers above this one.
        builtin = importlib.import_module("evoh.builtin")
        self.add(builtin, Plugin("evoh", "evoh.builtin", "evoh", kernel_version()))
        modules = {}
        for point in _entry_points():
            plugin = Plugin(point.name, point.module, *_origin(point))
            with self._recording_failure(plugin):
                modules[plugin] = point.load()
        # Plugins that define kinds go first, since the others may offer components of those kinds.
        for plugin in sorted(modules, key=lambda each: not hasattr(modules[each], "evoh_kinds")):
            with self._recording_failure(plugin):
                self.add(modules[plugin], plugin)

    def add(self, source: object, plugin: Plugin) -> None:
        """Register all of a plugin's hooks, or none of them."""
        kinds_before = dict(self.kinds)
        try:
            self.manager.register(source)
            for kinds in self._call_alone(source, "evoh_kinds"):
                for kind in kinds:
                    self._add_kind(kind)
            self._check_hook_names(source)
            offers = [
                Registration(kind, name, target, plugin)
                for kind, hook in self._hooks().items()
                for offered in self._call_alone(source, hook)
                for name, target in offered.items()
            ]
        except BaseException:
            self.kinds = kinds_before
            if self.manager.is_registered(source):
                self.manager.unregister(source)
            raise
        self.plugins.append(plugin)
        self._offers += offers
        self._entries.clear()

    @contextlib.contextmanager
    def using(self, source: object) -> Iterator[None]:
        name = getattr(source, "__name__", type(source).__name__)
        plugin = Plugin(name, getattr(source, "__module__", name), "not installed")
        kinds_before = set(self.kinds)
        self.add(source, plugin)
        own_kinds = self.kinds.keys() - kinds_before
        try:
            yield
        finally:
            self.manager.unregister(source)
            self.plugins = [each for each in self.plugins if each is not plugin]
            self.kinds = {name: kind for name, kind in self.kinds.items() if name not in own_kinds}
            self._offers = [offer for offer in self._offers if offer.plugin is not plugin]
            self._entries.clear()

    def entries(self, kind: str) -> list[Registration]:
        """What all plugins offer of this kind, after any hook wrappers have changed it."""
        if kind not in self._entries:
            if kind not in self._hooks():
                raise unknown("kind of component", kind, self.kinds)
            results = getattr(self.manager.hook, self._hooks()[kind])()
            unclaimed = [offer for offer in self._offers if offer.kind == kind]
            found = [_attribute(kind, name, target, unclaimed) for each in results for name, target in each.items()]
            self._entries[kind] = sorted(found, key=lambda entry: (entry.name, entry.plugin.name))
        return self._entries[kind]

    def broken(self) -> list[Plugin]:
        return [plugin for plugin in self.plugins if plugin.error]

    def find(self, kind: str, name: str) -> Registration:
        """Look a name up. "file.py:attribute" names a function or class in a local file."""
        if is_local(name):
            return Registration(kind, name, name, Plugin(name.rpartition(":")[0], "", "a local file"))
        found = [entry for entry in self.entries(kind) if entry.name == name]
        if len(found) > 1:
            owners = " and ".join(str(entry.plugin) for entry in found)
            raise InputError(f"The {kind} {name!r} is offered by both {owners}. Uninstall or rename one.")
        if not found:
            raise unknown(kind, name, {entry.name for entry in self.entries(kind)}, self.install_hint(kind))
        return found[0]

    def install_hint(self, kind: str) -> str:
        """Where a component that was not found might come from."""
        hints = [f"It may be in {plugin}, which failed to load: {plugin.error}." for plugin in self.broken()]
        if not self.entries(kind):
            hints.append(
                f"No installed plugin offers any {kind}. In a clone of evoh, `pip install .` installs all the "
                "first-party plugins, and `pip install ./plugins/NAME` installs one of them."
            )
        return " ".join(hints)

    def _hooks(self) -> dict[str, str]:
        return {name: kind.hook for name, kind in self.kinds.items()} | _OTHER_OFFERS

    def _add_kind(self, kind: Kind) -> None:
        if kind.name in self._hooks() or kind.hook in (*self._hooks().values(), *vars(Hooks)):
            raise InputError(f"The kind {kind.name!r} or its hook {kind.hook!r} exists already. Choose another name.")
        self.kinds[kind.name] = kind
        caller = getattr(self.manager.hook, kind.hook, None)
        if caller is None or not caller.has_spec():
            specs = types.ModuleType(kind.hook)
            setattr(specs, kind.hook, hookspec(lambda: None))
            self.manager.add_hookspecs(specs)

    def _call_alone(self, source: object, hook: str) -> list[Any]:
        """Call one plugin's implementation of a hook, so that a failure can be blamed on that plugin."""
        if getattr(self.manager.hook, hook) not in (self.manager.get_hookcallers(source) or ()):
            return []
        others = [plugin for plugin in self.manager.get_plugins() if plugin is not source]
        return list(self.manager.subset_hook_caller(hook, others)())

    def _check_hook_names(self, source: object) -> None:
        for caller in self.manager.get_hookcallers(source) or ():
            required = any(each.plugin is source and not each.optionalhook for each in caller.get_hookimpls())
            if required and not caller.has_spec():
                known = [name for name, each in vars(self.manager.hook).items() if each.has_spec()]
                raise unknown("hook", caller.name, known)

    @contextlib.contextmanager
    def _recording_failure(self, plugin: Plugin) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.plugins.append(dataclasses.replace(plugin, error=f"{type(error).__name__}: {error}"))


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
    """The installed version of evoh."""
    try:
        return importlib.metadata.version("evoh")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def import_target(target: str) -> Any:
    """Import "module:attribute" or "file.py:attribute"."""
    where, _, attribute = target.rpartition(":")
    module = import_file(where) if where.endswith(".py") else importlib.import_module(where)
    return functools.reduce(getattr, attribute.split("."), module)


def _attribute(kind: str, name: str, target: Any, unclaimed: list[Registration]) -> Registration:
    """Find the plugin behind one of pluggy's results, which do not say where they came from."""
    same_name = [offer for offer in unclaimed if offer.name == name]
    if not same_name:
        return Registration(kind, name, target, Plugin("a hook wrapper", "", "unknown"))
    offer = next((each for each in same_name if each.target == target), same_name[0])
    unclaimed.remove(offer)
    return dataclasses.replace(offer, target=target)


def _entry_points() -> list[importlib.metadata.EntryPoint]:
    """The evoh wheel and a plugin's own distribution may name the same module. The latter is what gets imported."""
    bundled_first = sorted(importlib.metadata.entry_points(group="evoh"), key=lambda p: _origin(p)[0] != "evoh")
    by_module = {point.value: point for point in bundled_first}
    return [by_module[module] for module in sorted(by_module)]


def _origin(point: importlib.metadata.EntryPoint) -> tuple[str, str]:
    return _distribution_label(point.dist) if point.dist else ("unknown", "")


@functools.cache
def _distribution_label(distribution: importlib.metadata.Distribution) -> tuple[str, str]:
    metadata = distribution.metadata
    return metadata["Name"], metadata["Version"]
