# What stops a weak policy from learning to avoid penalties instead of winning? `paper` is `unfiltered` without its options:
# the paper's reward terms and advantage, at this model's sizes. The comparison is for choosing settings, so it plays
# `holdout` alone. docs/results.md gives the results of the first three rows.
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
  skip-lost: {extends: unfiltered, stages.grpo.skip_lost_groups: true}
  skip-lost-and-redraw: {extends: unfiltered, stages.grpo: {skip_lost_groups: true, redraws: 2}}
  unscaled: {extends: unfiltered, stages.grpo.advantage: {name: episode, scale: false}}
  ramped-costs: {extends: unfiltered, reward: {spam: {schedule: ramp}, format: {schedule: ramp}}}
  stop-on-loop: {extends: unfiltered, stages.grpo.stop_on_loop: true}
  as-shipped:
    extends: unfiltered
    stages.grpo: {advantage: {name: episode, scale: false}, skip_lost_groups: true, stop_on_loop: true}
  no-harness: {extends: unfiltered, method.mode: env_only}
