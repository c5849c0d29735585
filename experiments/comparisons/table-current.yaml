# `table` with hosted models for which no retirement is announced. Checked by dry run only.
extends: table
note: >-
  Claude Opus 4.8 teaches where the paper used Opus 4.5, and GPT-5.6 Terra where SkillRL used o3. Published figures are
  those of `table`, and so come from the older teachers.
rows:
  sft-grpo: {roles.teacher.model: claude-opus-4-8}
  skillrl:
    roles:
      teacher: &gpt
        model: gpt-5.6-terra
        # CHECK THESE against the current price list. Dollars for a million tokens.
        prices: {input: 2, output: 12, cached: 0.2, cache_write: 2.5}
      extractor: *gpt
  evoharness-sft: {extends: paper-current}
  evoharness-rl: {extends: paper-current}

  react-claude: null
  base-claude: null
  react-gpt-4.1: null
  base-gpt-4.1: null
  react-gpt-5: null
  base-gpt-5: null
  react-claude-current:
    {label: "ReAct, Claude Opus 4.8", extends: react-claude-current, seeds: [0], policy.temperature: null}
  base-claude-current:
    {label: "EvoHarness-Base, Claude Opus 4.8", extends: base-claude-current, seeds: [0], policy.temperature: null}
  react-gpt-current:
    label: ReAct, GPT-5.6 Terra
    extends: react-gpt-current
    seeds: [0]
    policy: &reasoning {temperature: null, max_tokens: 8192}
  base-gpt-current:
    {label: "EvoHarness-Base, GPT-5.6 Terra", extends: base-gpt-current, seeds: [0], policy: *reasoning}
