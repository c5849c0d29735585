"""Plans an experiment into stages, and runs them in a run folder."""
