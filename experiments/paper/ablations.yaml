# EvoHarness-RL on Qwen3-8B with one thing taken away in each row. Needs what `paper` needs. Checked by dry run only.
# Rows that change only the reward or GRPO share their collection and SFT with `full`, seed by seed.
note: Published figures are from the later revision of EvoHarness-RL, whose settings are those of `paper-revised`.
splits: [valid_seen, valid_unseen]
seeds: [0, 1, 2]
reference: full
# A guard, far below what the whole study costs. See --dry-run, then raise it.
max_dollars: 20

rows:
  full: {extends: paper, published: {valid_seen: 95.0, valid_unseen: 94.8}}

  # Belief keeps watching, since the search priors are built from what it sees. Only `track` goes.
  no-belief: {extends: paper, method.hidden: [belief]}
  no-progress: {extends: paper, method.progress: null}
  no-experience: {extends: paper, method.experience: null}

  no-success: {extends: paper, reward.success: null}
  no-efficiency: {extends: paper, reward.efficiency: null, published: {valid_seen: 86.4}}
  no-diversity: {extends: paper, reward.diversity: null, published: {valid_seen: 92.9}}
  no-spam: {extends: paper, reward.spam: null}
  no-format: {extends: paper, reward.format: null}

  # It still starts from the collection's bank.
  no-sft: {extends: paper, stages.grpo.weights: null, published: {valid_seen: 50.0}}
  frozen-bank: {extends: paper, stages.grpo.learn: false, published: {valid_seen: 93.6}}
  always-on: {extends: paper, method.mode: always_on}
