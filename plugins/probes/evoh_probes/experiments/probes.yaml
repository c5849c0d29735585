# What each reward term and store is worth, where the best policy is known. It needs no download, key or GPU.
note: >-
  A two-layer model trained from scratch on a scripted player's random calls. On each probe the optimum is 100% with
  0.50 harness calls an episode, and 62.5% without that probe's store.
splits: [test-belief, test-progress, test-experience]
seeds: [0, 1, 2]
reference: full

rows:
  optimum:
    label: optimum (scripted)
    extends: probe
    policy: scripted
    stages: {refresh: {weights: null, memory: null}, evaluate: {weights: null}}
  full: {extends: probe}
  sft: {extends: probe, score: evaluate-sft}

  no-success: {extends: probe, reward.success: null}
  no-efficiency: {extends: probe, reward.efficiency: null}
  no-diversity: {extends: probe, reward.diversity: null}
  no-spam: {extends: probe, reward.spam: null}
  no-format: {extends: probe, reward.format: null}

  # Belief keeps watching, since the finds that it reports also fill the bank.
  no-belief: {extends: probe, method.hidden: [belief]}
  no-progress: {extends: probe, method.progress: null}
  no-experience: {extends: probe, method.experience: null}

  frozen-bank: {extends: probe, stages.grpo.learn: false, stages.refresh.learn: false}
  always-on: {extends: probe, method.mode: always_on}
  no-harness: {extends: probe, method.mode: env_only}
