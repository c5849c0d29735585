# SFT of a pretrained model on a CPU: SmolLM2-135M-Instruct on 87 scripted games, as many as the paper's teacher won.
# The commands are not filtered. It needs the official games and downloads the model.
extends: tiny
env: alfworld
holdout: 200
split: holdout
limit: 100
max_steps: 30
workers: 64
method: {prompt: {focus: []}}
policy: {model: HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 28, dtype: fastest, reuse_prompts: 64}
stages:
  collect: {limit: 87, max_steps: 70}
  init: null
  sft: {weights: null, optimizer: adamw, learning_rate: 3e-4, warmup: 0.1, batch: 8, micro_batch: 8, epochs: 2}
  grpo: null
  evaluate-teacher: null
  evaluate-untrained: null
  evaluate: null
