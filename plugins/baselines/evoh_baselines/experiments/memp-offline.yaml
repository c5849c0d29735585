# MemP on a served Qwen3-8B, built from 300 training games of the environment's scripted teacher and then frozen.
extends: model-qwen
method: {name: memp, online: false}
policy: {temperature: 1}
roles: {teacher: scripted}
max_steps: 30
split: [valid_seen, valid_unseen]
stages:
  collect: {method: {name: react, form: tags}, limit: 300}
  fit: {episodes: collect, limit: 300}
  evaluate: {memory: fit}
