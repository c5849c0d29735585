# GPT-4.1 in every role, with the key in OPENAI_API_KEY. Extend this to use it in an experiment.
policy:
  name: openai
  model: gpt-4.1
  max_tokens: 4096
  # CHECK THESE against the current price list, and change them with the model. Dollars for a million tokens.
  prices: {input: 2, output: 8, cached: 0.5}
# A guard, below what a whole run may cost. See --dry-run, then raise it.
max_dollars: 20
