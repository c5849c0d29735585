env: migration
policy: scripted
max_steps: 15
stages:
  collect: {limit: 64}
  no-harness: {name: evaluate, method: {mode: env_only}}
  empty-memory: {name: evaluate}
  evaluate: {memory: collect}
