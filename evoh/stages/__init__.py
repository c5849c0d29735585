"""The stages that need no trainer."""
