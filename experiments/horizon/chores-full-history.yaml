# `chores` with no harness, and every observation in one growing conversation. It knows all that Belief knows.
extends: chores
method:
  mode: env_only
  prompt: {layout: conversation, words: null, compact_at: 1000000}
policy: {reuse_prompts: 64}
roles: {teacher: {teacher: {history: null, results: null}}}
workers: 64
stages:
  # From scratch, a model finds nothing in a long conversation. So it starts on many short ones, which also cost less.
  collect: {limit: 1500, env: {chores: [1, 1, 2]}}
  collect-emptied: null
  init: {episodes: collect, context: 16384}
  # A row is a whole episode, so a step has about as many replies as in `chores`.
  sft: {episodes: collect, batch: 2, micro_batch: 1}
  # No DAgger: each label that differs from the student's reply would be a row with the whole conversation before it.
  dagger: null
  sft-dagger: null
  collect-long: {name: collect, limit: 160, env: {chores: [2, 4, 8]}, max_steps: 40}
  sft-long:
    name: sft
    episodes: collect-long
    weights: sft
    optimizer: muon
    learning_rate: 2.5e-3
    weight_decay: 0.03
    schedule: linear
    warmup: 0.03
    batch: 1
    micro_batch: 1
  evaluate: {weights: sft-long}
