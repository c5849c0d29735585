"""TextWorldExpress for evoh."""
