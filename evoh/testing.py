"""Checks for plugin authors, as `evoh check` runs them. They come from the plugin `devkit`."""

from evoh_devkit.checks import *  # noqa: F403
from evoh_devkit.checks import __all__ as __all__
