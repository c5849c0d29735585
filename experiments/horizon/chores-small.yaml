# `chores` in minutes, on generated games: no download, key or GPU.
extends: chores
env: {games: generated, chores: 6, max_receptacles: 20, max_objects: 24, valid_games: 200}
split: valid_unseen
stages:
  collect: {limit: 650, env: {chores: [1, 2, 4, 6]}}
  collect-emptied: null
  init: {episodes: collect}
  sft: {episodes: collect}
  dagger: null
  sft-dagger: null
  evaluate: {weights: sft}
