"""Says whose code an unexpected exception came from."""

import traceback

from evoh.contracts.errors import EvohError
from evoh.contracts.redaction import redacted
from evoh.plugins.registry import missing_extra, registry


def explain(error: BaseException) -> str:
    """One paragraph in place of a traceback: the error, the plugin that raised it and the line."""
    if isinstance(error, EvohError):
        return str(error)
    if fix := missing_extra(error):
        return f"{error}.{fix}"
    owners = {plugin.module.partition(".")[0]: str(plugin) for plugin in registry().plugins if plugin.name != "evoh"}
    culprit = "evoh"
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        owner = "your local file" if package.startswith("evoh_local_") else owners.get(package)
        if owner:
            culprit = f"{owner}, at {frame.f_code.co_filename}:{line}"
    return f"{type(error).__name__}: {redacted(str(error))} (raised in {culprit})"
