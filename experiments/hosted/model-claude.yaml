# Claude Opus 4.5 in every role, with the key in ANTHROPIC_API_KEY. Extend this to use it in an experiment.
policy:
  name: anthropic
  model: claude-opus-4-5
  thinking: false
  # CHECK THESE against the current price list, and change them with the model. Dollars for a million tokens.
  prices: {input: 5, output: 25, cached: 0.5, cache_write: 6.25}
# A guard, below what a whole run may cost. See --dry-run, then raise it.
max_dollars: 20
