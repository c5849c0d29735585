# What `make quickstart` runs: a tiny agent does six chores in a room that it has not seen, with the harness and without.
note: Tiny policies, trained from scratch on a scripted teacher's play of generated games.
splits: [valid_unseen]
reference: control
rows:
  harness: {extends: chores-small, label: Harness}
  control: {extends: chores-small, label: No harness, method.mode: env_only}
