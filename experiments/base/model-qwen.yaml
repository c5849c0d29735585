# Qwen3-8B in every role, on a server of your own: `vllm serve Qwen/Qwen3-8B`. Extend this to use it in an experiment.
policy:
  name: openai
  model: Qwen/Qwen3-8B
  base_url: http://localhost:8000/v1
  api_key_env: null
  # With thinking off, its template closes the think block in the prompt, and the reply format asks for one.
  thinking: true
  max_tokens: 2048
  # With no temperature, vLLM and SGLang sample as Qwen3's own files say: at 0.6, with top-p 0.95 and top-k 20.
  send_seed: true
  prices: free
workers: 64
