# `webshop-cpu` beside the same training without the harness, and each before GRPO.
note: >-
  A tiny policy trained from scratch on a scripted teacher's play. It sees the commands but no page text. The split is
  by goal (env.split_by=goal), so nearly every test goal's product is in its training goals. It says little about a large model.
splits: [test]
seeds: [0]
reference: no-harness
rows:
  no-harness: {extends: webshop-cpu, method.mode: env_only}
  no-harness-sft: {extends: webshop-cpu, method.mode: env_only, score: evaluate-sft}
  no-harness-teacher: {extends: webshop-cpu, method.mode: env_only, score: evaluate-teacher}
  full: {extends: webshop-cpu}
  sft-only: {extends: webshop-cpu, score: evaluate-sft}
  teacher: {extends: webshop-cpu, score: evaluate-teacher}
