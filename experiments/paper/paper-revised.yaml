# `paper` with the settings in which the authors' later code differs. It has been checked by dry run only.
extends: paper
reward:
  diversity: {weight: 1}
stages:
  # Mean and deviation over a group's rows, not its episodes.
  grpo: {advantage: row}
