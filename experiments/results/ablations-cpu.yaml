# Ablations of `cpu` at a shorter budget. The three seeds share one SFT stage, so they vary GRPO and sampling alone.
note: A tiny policy trained from scratch on a scripted teacher's play. It says little about a large model.
splits: [valid_seen, valid_unseen]
seeds: [0, 1, 2]
reference: full
settings:
  env: alfworld
  holdout: 200
  stages:
    collect: {seed: 0}
    init: {seed: 0}
    sft: {seed: 0, epochs: 1}
    grpo: {updates: 24, games: 16, group: 8, max_steps: 30, log_groups: 1}
rows:
  full: {extends: tiny}
  sft-only: {extends: tiny, score: evaluate-sft}
  no-efficiency: {extends: tiny, reward.efficiency: null}
  no-diversity: {extends: tiny, reward.diversity: null}
  frozen-bank: {extends: tiny, stages.grpo.learn: false}
  no-harness: {extends: tiny, method.mode: env_only}
