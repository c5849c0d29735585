"""HTML reports, plots and trackers for evoh."""
