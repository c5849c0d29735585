"""Playing episodes: the loop, environments, policies by role, and what a stage works with."""
