# `model-claude` on Claude Opus 4.8, for which no retirement is announced. It has not been run against the API.
# Opus 5.5 and later need `thinking: null`, and may refuse the instruction to reason inside the reply.
extends: model-claude
policy:
  model: claude-opus-4-8
  # CHECK THESE against the current price list, and change them with the model. Dollars for a million tokens.
  prices: {input: 5, output: 25, cached: 0.5, cache_write: 6.25}
