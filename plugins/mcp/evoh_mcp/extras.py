"""The error for an optional package that is not installed."""

import importlib.util


def require(module: str, requirement: str, needed_by: str, error: type[Exception] = ImportError) -> None:
    if importlib.util.find_spec(module) is None:
        raise error(f'{needed_by} needs a package that is not installed. Run: pip install "{requirement}"')
