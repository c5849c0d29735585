# The paper's comparison, with the same games, step limit and decoding for every open model. Checked by dry run only.
# Frozen rows need `vllm serve Qwen/Qwen3-8B`, trained rows need GPUs, and hosted models need keys: see docs/comparing.md.
note: >-
  Published figures are from the first version of EvoHarness-RL (arXiv 2608.05446), whose rows differ in step limit and
  games. For SkillOS and SkillRL they are the later revision's, since the first one's are not for Qwen3-8B. They
  come from older teachers: here Claude Opus 4.8 stands for Opus 4.5, and GPT-5.6 Terra for SkillRL's o3.
published_for: Qwen/Qwen3-8B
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
# Given a temperature, the served model samples with no top-k, min-p or penalty, as the trained rows do.
rows:
  react:
    {label: ReAct, extends: react-qwen, policy.top_p: 1, published: {valid_seen: 47.9, valid_unseen: 50.0}}
  react-few-shot:
    {label: "ReAct, few-shot", extends: react-few-shot, policy.top_p: 1}
  expel:
    {label: ExpeL, extends: expel, policy.top_p: 1, published: {valid_seen: 49.3}}
  reasoningbank:
    {label: ReasoningBank, extends: model-qwen, method: reasoningbank, policy.top_p: 1, published: {valid_seen: 55.7}}
  memp:
    {label: MemP, extends: model-qwen, method: memp, policy.top_p: 1, published: {valid_seen: 49.7}}
  dynamic-cheatsheet:
    {label: Dynamic Cheatsheet, extends: model-qwen, method: dynamic-cheatsheet, policy.top_p: 1, published: {valid_seen: 52.1}}
  ace:
    {label: ACE, extends: model-qwen, method: ace, policy.top_p: 1, published: {valid_seen: 51.4}}
  skillos-base:
    label: SkillOS-base
    extends: model-qwen
    method: {name: skillos, prompt: {history: 3, results: 3}}
    policy.top_p: 1
    published: {valid_seen: 53.1}
  evoharness-base:
    {label: EvoHarness-Base, extends: base-qwen, policy.top_p: 1, published: {valid_seen: 56.4, valid_unseen: 77.6}}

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
    {label: SkillOS, extends: skillos, policy.top_p: 1, published: {valid_seen: 61.2}}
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
    {label: "ReAct, full history", extends: react-qwen, policy.top_p: 1, method.prompt: {history: 70, results: 70}}
  react-short-history:
    {label: "ReAct, 3 turns of history", extends: react-qwen, policy.top_p: 1, method.prompt: {history: 3, results: 3}}

  # Hosted models get one seed, for their cost, and take no temperature. The paper's own are older, so their figures on
  # valid_seen are not shown. ReAct and EvoHarness-Base: Claude Opus 4.5, 96.4 and 98.5; GPT-4.1, 47.9 and 70.0; GPT-5,
  # 60.7 and 85.0. model-claude.yaml and model-gpt.yaml say how to get the first two while they are served.
  react-claude:
    {label: "ReAct, Claude Opus 4.8", extends: react-claude, seeds: [0], policy.temperature: null}
  base-claude:
    {label: "EvoHarness-Base, Claude Opus 4.8", extends: base-claude, seeds: [0], policy.temperature: null}
  react-gpt:
    {label: "ReAct, GPT-5.6 Terra", extends: react-gpt, seeds: [0], policy: &reasoning {temperature: null, max_tokens: 8192}}
  base-gpt:
    {label: "EvoHarness-Base, GPT-5.6 Terra", extends: base-gpt, seeds: [0], policy: *reasoning}
