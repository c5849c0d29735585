"""The shipped experiments and comparisons, and the defaults of every run."""
