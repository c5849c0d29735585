# `model-gpt` on GPT-5.6 Terra, for which no retirement is announced. It has not been run against the API.
extends: model-gpt
policy:
  model: gpt-5.6-terra
  effort: low
  # Its thinking counts as reply.
  max_tokens: 8192
  # CHECK THESE against the current price list, and change them with the model. Dollars for a million tokens.
  prices: {input: 2, output: 12, cached: 0.2, cache_write: 2.5}
