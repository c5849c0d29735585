# The control for EvoHarness-RL: the same teacher, SFT, reward and GRPO as `paper`, with no harness and no memory.
extends: paper
method: react
roles: {consolidator: null}
stages:
  evaluate-untrained: null
