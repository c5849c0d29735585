# Every kind of row in `table`, in minutes on two cores, with no download, key or GPU.
note: >-
  This shows the machinery, not the methods' merits. The games are generated, the helper models are stand-ins whose
  replies mean nothing, the scripted actor ignores what it is shown, and the tiny models train for seconds.
splits: [valid_seen, valid_unseen]
seeds: [0]
reference: react
settings:
  env: {games: generated, valid_games: 12, max_receptacles: 8, max_objects: 8}
  max_steps: 20
  workers: 64
  policy: scripted
  roles: {teacher: scripted, judge: stand-in, reflector: stand-in, extractor: stand-in, curator: stand-in, reviewer: stand-in}
  stages:
    explore: {limit: 12}
    collect: {limit: 400}
    fit: {limit: 12}
    init: {width: 64, layers: 2}
    sft: {steps: 500, max_rows: null, optimizer: muon, learning_rate: 8e-3, schedule: linear, batch: 32, micro_batch: 32, gradient_checkpointing: false}
    grpo: {updates: 2, games: 3, group: 4, temperature: 0.7, optimizer: muon, learning_rate: 2e-4, mini_batch: null, micro_batch: 64, gradient_checkpointing: false, vllm: null}

rows:
  react: {label: ReAct, method: react}
  react-few-shot: {label: "ReAct, few-shot", extends: react-few-shot}
  expel: {label: ExpeL, extends: expel, method.retriever: bm25}
  reasoningbank: {label: ReasoningBank, method: {name: reasoningbank, retriever: bm25}}
  memp: {label: MemP, method: {name: memp, retriever: bm25}, stages.evaluate.batch: 2}
  dynamic-cheatsheet: {label: Dynamic Cheatsheet, method: dynamic-cheatsheet}
  ace: {label: ACE, method: ace, stages.evaluate.batch: 2}
  skillos-base: {label: SkillOS-base, method: skillos}
  evoharness-base: {label: EvoHarness-Base, extends: harness-base, method.experience.consolidator: rules}

  # A tiny model knows no language, so here plain GRPO starts from a brief SFT, which stands in for pre-training.
  grpo:
    label: GRPO
    extends: [recipe, grpo]
    reward: {efficiency: null, diversity: null, spam: null, format: null}
    policy: &tiny {name: transformers, temperature: 0.4, max_tokens: 12}
    method.prompt: &short
      instructions: false
      steps: false
      history: 4
      results: 0
      words: 0
      commands: folded
      hide: [help, look, inventory, examine, close]
      focus: [take]
      early: [go]
      reasoning: false
    stages: {init: {episodes: collect}, sft: {weights: init, steps: 250}}
  sft-grpo:
    label: SFT + GRPO, no harness
    extends: recipe
    policy: *tiny
    method: {name: react, prompt: *short}
    stages: {init: {episodes: collect}, sft: {weights: init}}
  skillos:
    label: SkillOS
    extends: skillos
    method: {stream_length: 2, top_k: 1, prompt: *short}
    roles.curator: {name: transformers, temperature: 0.4, max_tokens: 64}
    stages:
      # The first batch meets an empty repository, so the curator learns to insert as well as to update.
      collect: {limit: 96, roles.curator: stand-in, batch: 48}
      init: {role: curator, episodes: collect}
      sft: {role: curator, calls: [curator], wins_only: false, episodes: collect, weights: init, steps: 160, batch: 8}
      grpo: {weights: sft, games: 6, temperature: 1.0}
  skillrl:
    label: SkillRL
    extends: skillrl
    policy: *tiny
    method: {top_k: 1, mistakes: 0, evolve_every: 2, validation_games: 6, prompt: *short}
    holdout: 6
    stages: {explore: {role: teacher}, init: {episodes: collect}, sft: {weights: init}}
  evoharness-sft: &harness
    label: EvoHarness-SFT
    extends: tiny
    score: evaluate-sft
    policy: *tiny
    method.prompt: *short
  evoharness-rl: {<<: *harness, label: EvoHarness-RL, score: evaluate}
