# EvoHarness-RL on WebArena, with the growing conversation of the paper's later revision. IT HAS NOT BEEN RUN.
# It needs WebArena's sites, their addresses in the WA_* variables, and all that `paper` needs.
# The layout is the authors'. Every other setting here is ours, so a result is not comparable with their 26.0%.
# See plugins/browser/README.md.
extends: paper-revised
env:
  name: browser
  suite: webarena
  # WebArena has no training tasks, so half of its templates are set aside for that.
  train_share: 0.5
method:
  belief: {name: browser, capacity: 48}
  prompt: {layout: conversation, compact_at: 60000}
policy: {max_prompt_tokens: 30000}
max_steps: 30
split: test
holdout: 32
timeout: 300
stages:
  collect: {limit: 256}
  sft: {micro_batch: 1, micro_batch_tokens: 32768}
  grpo: {micro_batch_tokens: 32768}
