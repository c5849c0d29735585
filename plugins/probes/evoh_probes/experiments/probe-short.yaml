# The Belief probe alone, in the fewest steps that learn when to call. It suits a first try of a reward term.
extends: probe
env: {needs: belief, train_games: 300}
method: {progress: null, experience: null}
stages:
  collect: {limit: 300}
  init: {width: 32}
  sft: {steps: 120, batch: 32, learning_rate: 2e-2}
  grpo: {updates: 25, games: 6, learning_rate: 8e-3}
  refresh-sft: null
  refresh: null
  evaluate-sft: {memory: null}
  evaluate: {memory: null}
