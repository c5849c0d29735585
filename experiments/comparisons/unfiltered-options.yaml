# Does a weak policy learn to avoid penalties instead of winning? `paper` is `unfiltered` without its options:
# the paper's reward terms and advantage, at this model's sizes. The comparison is for choosing settings, so it plays
# `holdout` alone. docs/results.md gives its results.
note: A tiny policy trained from scratch on 200 games of a scripted teacher. It says little about a large model.
splits: [holdout]
seeds: [0]
reference: paper
settings:
  stages.grpo: {advantage: {name: episode, scale: true}, skip_lost_groups: false, stop_on_loop: false}
rows:
  paper: {extends: unfiltered}
  sft: {extends: unfiltered, score: evaluate-sft}
  # A group of losses is then flat, so this leaves out lost groups too.
  success-only: {extends: unfiltered, reward: {efficiency: null, diversity: null, spam: null, format: null}}
