# A check of the statistics: rows that differ in nothing but their seeds, stopped while they are still learning.
note: These rows are one method, so any difference that the table finds is a false one.
splits: [test]
settings: {stages.grpo.updates: 4}

rows:
  copy-0: {extends: probe-short, seeds: [0, 1, 2]}
  copy-1: {extends: probe-short, seeds: [3, 4, 5]}
  copy-2: {extends: probe-short, seeds: [6, 7, 8]}
  copy-3: {extends: probe-short, seeds: [9, 10, 11]}
  copy-4: {extends: probe-short, seeds: [12, 13, 14]}
  copy-5: {extends: probe-short, seeds: [15, 16, 17]}
  copy-6: {extends: probe-short, seeds: [18, 19, 20]}
  copy-7: {extends: probe-short, seeds: [21, 22, 23]}
  copy-8: {extends: probe-short, seeds: [24, 25, 26]}
  copy-9: {extends: probe-short, seeds: [27, 28, 29]}
