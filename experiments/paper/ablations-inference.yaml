# EvoHarness-Base on a served Qwen3-8B (`vllm serve Qwen/Qwen3-8B`), with one store emptied during evaluation only.
# The store's actions stay valid and answer "Nothing.", so a row loses information and gains no invalid turns.
# All rows share one collection. Checked by dry run only.
note: >-
  Published figures are from the first version of EvoHarness-RL. Here an ablated store stays callable and answers
  emptily, which may differ from how the authors removed it.
splits: [valid_seen, valid_unseen]
seeds: [0, 1, 2]
reference: full
rows:
  full: {extends: base-qwen, published: {valid_seen: 56.4, valid_unseen: 77.6}}
  empty-belief: {extends: base-qwen, stages.evaluate.method.emptied: [belief], published: {valid_seen: 50.0}}
  empty-progress: {extends: base-qwen, stages.evaluate.method.emptied: [progress], published: {valid_seen: 50.7}}
  empty-experience: {extends: base-qwen, stages.evaluate.method.emptied: [experience], published: {valid_seen: 48.6}}
