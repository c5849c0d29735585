"""BrowserGym for evoh."""
