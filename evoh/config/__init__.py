"""Experiments as YAML, overrides, and the typed settings that they resolve to."""
