# The authors' WebShop comparison, with the same goals, step limit and decoding for every row. Checked by dry run only.
# Frozen rows need `vllm serve Qwen/Qwen3-8B`, and trained rows need GPUs and keys: see docs/comparing.md.
note: >-
  The split is by goal (env.split_by=goal), as in published work, so rows that learn have seen the products of 493 of
  the 500 test goals. Published figures are success rates from the README of EvoHarness-RL, which does not say whether
  they are for the 1,000 products used here or for the full set.
splits: [test]
seeds: [0, 1, 2]
reference: react
# A guard, far below what the whole table costs. See --dry-run, then raise it.
max_dollars: 20
settings:
  env: {name: webshop, split_by: goal}
  max_steps: 20
  policy: {temperature: 0.4, max_tokens: 2048}

# Given a temperature, the served model samples with no top-k, min-p or penalty, as the trained rows do.
rows:
  react:
    {label: ReAct, extends: react-qwen, policy.top_p: 1, published: {test: 12.0}}
  expel:
    {label: ExpeL, extends: expel, policy.top_p: 1, published: {test: 7.0}}
  reasoningbank:
    {label: ReasoningBank, extends: model-qwen, method: reasoningbank, policy.top_p: 1, published: {test: 11.4}}
  dynamic-cheatsheet:
    {label: Dynamic Cheatsheet, extends: model-qwen, method: dynamic-cheatsheet, policy.top_p: 1, published: {test: 5.2}}
  ace:
    {label: ACE, extends: model-qwen, method: ace, policy.top_p: 1, published: {test: 3.2}}
  skillos-base:
    label: SkillOS-base
    extends: model-qwen
    method: {name: skillos, prompt: {history: 3, results: 3}}
    policy.top_p: 1
    published: {test: 13.6}
  evoharness-base:
    {label: EvoHarness-Base, extends: base-qwen, policy.top_p: 1, published: {test: 18.6}}

  # A product's page and its commands can be longer than these two rows' usual limits on the prompt.
  grpo:
    {label: GRPO, extends: grpo, policy.max_prompt_tokens: 12288, published: {test: 73.0}}
  skillrl:
    {label: SkillRL, extends: skillrl, policy.max_prompt_tokens: 12288, published: {test: 73.2}}
  skillos:
    {label: SkillOS, extends: skillos, policy.top_p: 1, published: {test: 16.5}}
  evoharness-sft:
    {label: EvoHarness-SFT, extends: webshop-paper, score: evaluate-sft, published: {test: 43.8}}
  evoharness-rl:
    {label: EvoHarness-RL, extends: webshop-paper, published: {test: 80.6}}
