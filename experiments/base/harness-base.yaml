# EvoHarness-Base: the harness by prompt alone, with no training. Extend it with a model.
# The model first grows a bank on training games. The bank is then frozen for both evaluation splits.
method:
  name: bpe
  batch: 16
  experience: {consolidator: model, paper_rules: true, capacity: 80}
split: [valid_seen, valid_unseen]
stages:
  collect: {limit: 64}
  evaluate: {memory: collect}
