"""What local models and training need and take, for `--dry-run`, `--rehearse` and `--jobs`."""
