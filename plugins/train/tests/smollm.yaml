# A smoke test: SmolLM2-135M-Instruct through LoRA SFT, one GRPO update and evaluation. It is far too short to win.
extends: recipe
env: {name: alfworld, games: generated, max_receptacles: 5, max_objects: 4}
method:
  prompt: {instructions: false, steps: false, history: 1, results: 0, words: 0, commands: none, reasoning: false}
policy: {name: transformers, model: HuggingFaceTB/SmolLM2-135M-Instruct, max_tokens: 24}
roles: {teacher: scripted}
max_steps: 3
limit: 1
report: false
stages:
  collect: {limit: 3, max_steps: 30}
  sft: {lora: {rank: 8, alpha: 32}, learning_rate: 2.0e-3, schedule: constant, warmup: 0, max_rows: 4, batch: 2, steps: 8}
  grpo: {lora: {rank: 8}, learning_rate: 1.0e-5, updates: 1, games: 1, group: 3}
  evaluate-untrained: null
  evaluate-sft: null
