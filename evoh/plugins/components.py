"""Builds a component from its config: a name, or a mapping of `name` and options."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from evoh.contracts.environment import Environment
from evoh.contracts.method import Method
from evoh.contracts.policy import Policy
from evoh.contracts.reward import AdvantageEstimator, RewardTerm, TrainingProgress
from evoh.contracts.stage import Stage
from evoh.contracts.store import Consolidator, Store
from evoh.contracts.teacher import Teacher
from evoh.errors import EvohError, InputError, unknown
from evoh.plugins.local import is_local, source_digest
from evoh.plugins.options import DefaultComponent, Option, check_keys, convert, member_classes, options_of, plain
from evoh.plugins.registry import Plugin, Registration, registry
from evoh.records import Episode

CONTRACTS: dict[str, type] = {
    "environment": Environment,
    "policy": Policy,
    "teacher": Teacher,
    "store": Store,
    "consolidator": Consolidator,
    "reward": RewardTerm,
    "method": Method,
    "advantage": AdvantageEstimator,
    "stage": Stage,
    "tracker": object,
}


@dataclass(frozen=True)
class Spec:
    """A component's checked config. Options that are components are specs too."""

    entry: Registration
    values: dict[str, Any]
    where: str

    @property
    def name(self) -> str:
        return self.entry.name

    def build(self) -> Any:
        factory, kind = self.entry.load(), self.entry.kind
        values = {key: each.build() if isinstance(each, Spec) else each for key, each in self.values.items()}
        if _is_reward_function(kind, factory):
            return _FunctionTerm(factory, values)
        if missing := sorted(getattr(factory, "__abstractmethods__", ())):
            raise InputError(f"The {kind} {self.name!r} of {self.entry.plugin} does not define {', '.join(missing)}.")
        if plain_functions := _not_async(factory, CONTRACTS[kind]):
            names = ", ".join(plain_functions)
            raise InputError(f"The {kind} {self.name!r} of {self.entry.plugin} must define {names} with `async def`.")
        try:
            built = factory(**values)
        except EvohError:
            raise
        except ValueError as error:
            raise InputError(f"{self.where} ({self.name}): {error}") from error
        if not isinstance(built, CONTRACTS[kind]):
            contract = CONTRACTS[kind].__name__
            raise InputError(f"The {kind} {self.name!r} of {self.entry.plugin} is not an evoh.{contract}.")
        return built

    def plugins(self) -> set[Plugin]:
        """Its own, and those of the components in its options."""
        return {self.entry.plugin}.union(*(each.plugins() for each in self.values.values() if isinstance(each, Spec)))

    def resolved(self) -> dict[str, Any]:
        """The name and every option, defaults included."""
        options = component_options(self.entry)
        values = {name: self.values.get(name, option.default) for name, option in options.items()}
        return {"name": self.name} | {k: v.resolved() if isinstance(v, Spec) else plain(v) for k, v in values.items()}

    def identity(self) -> dict[str, Any]:
        """What can change results. Defaults are left out, so that a new option does not disown old runs."""
        found: dict[str, Any] = {"name": self.name}
        if is_local(self.name):
            found["source"] = source_digest(self.name)
        options = component_options(self.entry)
        for key, value in self.values.items():
            default = options[key].default
            if isinstance(value, Spec):
                if (inner := value.identity()) != {"name": getattr(default, "name", None)}:
                    found[key] = inner
            elif not options[key].operational and value != default:
                found[key] = _changed(plain(value), plain(default))
        return found


def specify(kind: str, config: Any, where: str = "", default_name: str | None = None, also: Iterable[str] = ()) -> Spec:
    """Check a component's config against its schema. `also` lists keys that the caller took out, for suggestions."""
    where = where or kind
    given = {"name": config} if isinstance(config, str) else config
    if not isinstance(given, Mapping) or not isinstance(name := given.get("name", default_name), str):
        choices = ", ".join(entry.name for entry in registry().entries(kind)) or "none is installed"
        raise InputError(f"{where} needs the name of a {kind}, as in {where}=NAME. Choices: {choices}.")
    entry = registry().find(kind, name)
    options = component_options(entry)
    given = {key: value for key, value in given.items() if key != "name"}
    check_keys(given, options, where, also)
    values = {}
    for key, option in options.items():
        inner_name = option.default.name if isinstance(option.default, DefaultComponent) else None
        if key not in given and inner_name is None:
            continue
        value, inner_kind = given.get(key, inner_name), _kind_of(option)
        if inner_kind is None:
            values[key] = convert(value, option.type, f"{where}.{key}")
        elif value is None and type(None) in member_classes(option.type):
            values[key] = None
        else:
            values[key] = specify(inner_kind, value, f"{where}.{key}", inner_name)
    return Spec(entry, values, where)


def create(kind: str, name: str, /, **options: Any) -> Any:
    """Build a registered component, as config would: `create("method", "bpe", belief=None)`."""
    if kind not in CONTRACTS:
        raise unknown("kind of component", kind, CONTRACTS)
    return specify(kind, {"name": name, **options}).build()


def component_options(entry: Registration) -> dict[str, Option]:
    factory = entry.load()
    options = options_of(factory)
    if _is_reward_function(entry.kind, factory):
        return {name: option for name, option in list(options.items())[1:] if name != "progress"}
    return options


def _not_async(factory: Any, contract: type) -> list[str]:
    members = {name: getattr(factory, name, None) for name in _coroutines(contract)}
    functions = {name: each for name, each in members.items() if inspect.isfunction(each)}
    return [
        name
        for name, each in functions.items()
        if not any(map(inspect.iscoroutinefunction, (each, inspect.unwrap(each))))
    ]


@functools.cache
def _coroutines(contract: type) -> list[str]:
    return [name for name, _ in inspect.getmembers(contract, inspect.iscoroutinefunction)]


def _changed(value: Any, default: Any) -> Any:
    if isinstance(value, dict) and isinstance(default, dict) and default.keys() == value.keys():
        return {key: each for key, each in value.items() if each != default[key]}
    return value


def _kind_of(option: Option) -> str | None:
    classes = member_classes(option.type)
    return next((kind for kind, contract in CONTRACTS.items() if contract is not object and contract in classes), None)


def _is_reward_function(kind: str, factory: object) -> bool:
    return kind == "reward" and not inspect.isclass(factory)


class _FunctionTerm(RewardTerm):
    def __init__(self, function: Callable[..., float], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        self._wants_progress = "progress" in options_of(function)

    def score(self, episode: Episode, progress: TrainingProgress) -> float:
        extra = {"progress": progress} if self._wants_progress else {}
        return self._function(episode, **extra, **self._options)
