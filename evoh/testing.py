"""Checks for plugin authors, as `evoh check` runs them. They come from the plugin `devkit`, on first use."""

from typing import Any

from evoh.plugins.moved import forward

__all__ = [  # noqa: F822
    "CheckFailed",
    "Fault",
    "Report",
    "check_advantage",
    "check_environment",
    "check_method",
    "check_reward",
    "check_store",
    "make_episode",
    "make_rollout",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return forward(__name__, name, "evoh_devkit.checks")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
