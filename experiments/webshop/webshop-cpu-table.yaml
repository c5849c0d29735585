# `webshop-cpu` beside the same training without the harness. It has been run at a tiny size only.
note: A tiny policy trained from scratch on a scripted teacher's play. It says little about a large model.
splits: [test]
seeds: [0]
reference: no-harness
rows:
  no-harness: {extends: webshop-cpu, method.mode: env_only}
  sft-only: {extends: webshop-cpu, score: evaluate-sft}
  full: {extends: webshop-cpu}
