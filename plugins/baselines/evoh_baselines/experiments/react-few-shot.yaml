# ReAct's original few-shot form, on a served Qwen3-8B. The environment's scripted teacher plays the demonstrations.
extends: model-qwen
method: {name: react, form: few-shot}
policy: {thinking: false, temperature: 0, max_tokens: 100}
roles: {teacher: scripted}
max_steps: 49
split: [valid_seen, valid_unseen]
stages:
  # In the tag form, so that the teacher's thoughts are recorded. That form takes no other number of examples.
  collect: {method: {name: react, form: tags, examples: 2}, limit: 60}
  fit: {episodes: collect}
  evaluate: {memory: fit}
