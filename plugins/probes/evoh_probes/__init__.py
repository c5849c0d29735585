"""Probes: small generated tasks in which the best use of each store is known."""
