"""Supervised fine-tuning on recorded calls."""
