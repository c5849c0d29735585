"""WebShop for evoh."""
