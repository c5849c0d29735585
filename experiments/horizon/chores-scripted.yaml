# The teacher of `chores` plays in the student's place, with all three stores.
extends: chores
method:
  progress: progress
  experience: {name: experience, categories: [search_priorities]}
policy: {name: scripted, teacher: {name: alfworld-chores, history: 4, results: 0}}
stages:
  collect: {role: actor, limit: 300, env: {chores: 2}}
  collect-emptied: null
  init: null
  sft: null
  dagger: null
  sft-dagger: null
  evaluate: {weights: null, memory: collect}
