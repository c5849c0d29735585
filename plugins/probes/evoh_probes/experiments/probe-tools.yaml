# The Belief probe through native tool calls, in a conversation. Settings were chosen on `holdout` alone.
extends: probe-short
env: {tools: true, gap: 2}
# Two steps of the way outgrow `compact_at`, so at the boxes the conversation starts afresh, without the parcel's place.
method: {prompt: {calls: native, layout: conversation, compact_at: 100}}
policy: {max_tokens: 8}
stages:
  # At the sizes of `probe-short`, the model does not learn to copy a colour into a call.
  init: {width: 48}
  sft: {steps: 300, learning_rate: 1.2e-2}
  grpo: {learning_rate: 4e-3}
