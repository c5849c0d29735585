# `unfiltered` beside the same training without the harness, and each before GRPO. Every seed collects and trains anew.
note: A tiny policy trained from scratch on 200 games of a scripted teacher. It says little about a large model.
splits: [valid_seen, valid_unseen]
seeds: [0, 1, 2]
reference: full
rows:
  full: {extends: unfiltered}
  sft-only: {extends: unfiltered, score: evaluate-sft}
  # GRPO should beat more imitation too.
  sft-24-epochs: {extends: unfiltered, score: evaluate-sft, stages.sft.epochs: 24}
  # GRPO changes the weights and grows the bank. This row has only the second.
  sft-with-final-bank: {extends: unfiltered, stages.evaluate.weights: sft}
  no-harness: {extends: unfiltered, method.mode: env_only}
  no-harness-sft: {extends: unfiltered, method.mode: env_only, score: evaluate-sft}
