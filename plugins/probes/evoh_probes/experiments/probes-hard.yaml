# Whether a reward term beats the paper's reward, on probes where that falls short. It needs no download, key or GPU.
note: >-
  A two-layer model trained from scratch on a scripted player's random calls, and tested on games that it never saw.
  The first row is the optimum.
splits: [test-price, test-doubt, test-delay]
# With five, rows that branch from one SFT checkpoint are paired by seed.
seeds: [0, 1, 2, 3, 4]
reference: paper

rows:
  optimum: {label: optimum (scripted), extends: probe-hard, policy: scripted, stages.evaluate.weights: null, seeds: [0]}
  paper: {label: "the paper's reward", extends: probe-hard}
  sft: {label: SFT, extends: probe-hard, score: evaluate-sft}
  answer-worth: {label: + answer-worth, extends: probe-hard, reward.answer-worth.weight: 5}
