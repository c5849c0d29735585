"""Limits that both the search and the pages need. They stand apart so that the pages do not import NumPy."""

MAX_RESULTS = 50
