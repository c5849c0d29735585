"""Finding components and building them from config."""
