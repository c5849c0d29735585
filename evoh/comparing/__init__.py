"""`evoh compare`: rows by splits by seeds, as ordinary runs, and one table of them."""
