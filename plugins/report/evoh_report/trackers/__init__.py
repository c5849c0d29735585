"""Trackers: listeners that copy a run's figures to another tool while it goes on."""
