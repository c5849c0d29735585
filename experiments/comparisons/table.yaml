# The paper's comparison, with the same games, step limit and decoding for every row. Checked by dry run only.
# Frozen rows need `vllm serve Qwen/Qwen3-8B`, trained rows need GPUs, and hosted models need keys: see docs/comparing.md.
note: >-
  Published figures are from the first version of EvoHarness-RL (arXiv 2608.05446), whose rows differ in step limit and
  games. For SkillOS and SkillRL they are the later revision's, since the first one's are not for Qwen3-8B.
splits: [valid_seen, valid_unseen]
seeds: [0, 1, 2]
reference: react
# A guard, far below what the whole table costs. See --dry-run, then raise it.
max_dollars: 20
settings:
  max_steps: 70
  # Longer than the paper's 512 tokens, which an untrained Qwen3 can spend on thinking alone. Rows that train the
  # actor keep 512 in training, and get this limit in their evaluation.
  policy: {temperature: 0.4, max_tokens: 2048}

# Every row in the tag form shows the last 10 actions, apart from SkillOS, whose 3 turns have a ReAct row of their own.
# The served model's top_p is switched off, since the trained rows sample without one.
rows:
  react:
    {label: ReAct, extends: react-qwen, policy.top_p: null, published: {valid_seen: 47.9, valid_unseen: 50.0}}
  react-few-shot:
    {label: "ReAct, few-shot", extends: react-few-shot}
  expel:
    {label: ExpeL, extends: expel, published: {valid_seen: 49.3}}
  reasoningbank:
    {label: ReasoningBank, extends: model-qwen, method: reasoningbank, policy.top_p: null, published: {valid_seen: 55.7}}
  memp:
    {label: MemP, extends: model-qwen, method: memp, policy.top_p: null, published: {valid_seen: 49.7}}
  dynamic-cheatsheet:
    {label: Dynamic Cheatsheet, extends: model-qwen, method: dynamic-cheatsheet, policy.top_p: null, published: {valid_seen: 52.1}}
  ace:
    {label: ACE, extends: model-qwen, method: ace, policy.top_p: null, published: {valid_seen: 51.4}}
  skillos-base:
    label: SkillOS-base
    extends: model-qwen
    method: {name: skillos, prompt: {history: 3, results: 3}}
    policy.top_p: null
    published: {valid_seen: 53.1}
  evoharness-base:
    {label: EvoHarness-Base, extends: base-qwen, policy.top_p: null, published: {valid_seen: 56.4, valid_unseen: 77.6}}

  grpo:
    label: GRPO
    extends: grpo
    method.prompt.history: 10
    policy: &training {max_tokens: 512}
    stages.evaluate.policy: &evaluation {max_tokens: 2048}
    published: {valid_seen: 65.6}
  sft-grpo:
    {label: "SFT + GRPO, no harness", extends: sft-grpo, policy: *training, stages.evaluate.policy: *evaluation}
  skillos:
    {label: SkillOS, extends: skillos, policy.top_p: null, published: {valid_seen: 61.2}}
  skillrl:
    label: SkillRL
    extends: skillrl
    method.prompt.history: 10
    policy: *training
    stages.evaluate.policy: *evaluation
    published: {valid_seen: 85.0}
  evoharness-sft:
    label: EvoHarness-SFT
    extends: paper
    score: evaluate-sft
    policy: *training
    stages.evaluate-sft.policy: *evaluation
    published: {valid_seen: 68.6, valid_unseen: 69.4}
  evoharness-rl:
    label: EvoHarness-RL
    extends: paper
    policy: *training
    stages.evaluate.policy: *evaluation
    published: {valid_seen: 96.9, valid_unseen: 86.6}

  # What history alone is worth: all of it, and as much as the SkillOS rows have.
  react-full-history:
    {label: "ReAct, full history", extends: react-qwen, policy.top_p: null, method.prompt: {history: 70, results: 70}}
  react-short-history:
    {label: "ReAct, 3 turns of history", extends: react-qwen, policy.top_p: null, method.prompt: {history: 3, results: 3}}

  # Hosted models get one seed, for their cost. Anthropic's API takes no temperature.
  react-claude:
    {label: "ReAct, Claude Opus 4.5", extends: react-claude, seeds: [0], policy.temperature: null, published: {valid_seen: 96.4}}
  base-claude:
    {label: "EvoHarness-Base, Claude Opus 4.5", extends: base-claude, seeds: [0], policy.temperature: null, published: {valid_seen: 98.5}}
  react-gpt-4.1:
    {label: "ReAct, GPT-4.1", extends: react-gpt, seeds: [0], published: {valid_seen: 47.9}}
  base-gpt-4.1:
    {label: "EvoHarness-Base, GPT-4.1", extends: base-gpt, seeds: [0], published: {valid_seen: 70.0}}
  react-gpt-5:
    label: ReAct, GPT-5
    extends: react-gpt
    seeds: [0]
    # It takes no temperature, and its thinking counts as reply. CHECK the prices against the current list.
    policy: &gpt-5 {model: gpt-5, temperature: null, max_tokens: 8192, prices: {input: 1.25, output: 10, cached: 0.125}}
    published: {valid_seen: 60.7}
  base-gpt-5:
    {label: "EvoHarness-Base, GPT-5", extends: base-gpt, seeds: [0], policy: *gpt-5, published: {valid_seen: 85.0}}
