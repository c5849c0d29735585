# The whole recipe in minutes on two cores, on generated games. It needs no download, key or GPU.
extends: tiny
env: {name: alfworld, games: generated}
split: valid_unseen
max_steps: 30
stages:
  collect: {limit: 1500}
  sft: {epochs: 2}
  grpo: {updates: 20, games: 8, group: 8}
