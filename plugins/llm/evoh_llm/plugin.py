"""OpenAI and Anthropic policies for evoh."""
