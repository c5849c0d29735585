# Whether each memory method turns its memory into wins, on the Experience probe. It needs no download, key or GPU.
note: >-
  The actor and the helper models are rule-following stand-ins, the same for every row, and no weights are trained.
  This shows that each method's memory reaches its actor. It does not rank the methods for a language model.
  With no memory the best success is 62.5%, and with it 100%.
splits: [test]
seeds: [0]
reference: react
settings:
  env: {name: probe, needs: experience, things: 8, train_games: 64}
  max_steps: 6
  policy: probe-reader
  roles: {judge: rule-helper, reflector: rule-helper, extractor: rule-helper, curator: rule-helper}

rows:
  react: {label: ReAct, method: react}
  expel: &offline
    label: ExpeL
    method: &expel {name: expel, retriever: bm25}
    stages: {fit: {}, evaluate: {memory: fit}}
  reasoningbank: {label: ReasoningBank, method: &reasoningbank {name: reasoningbank, retriever: bm25}}
  skillrl: {<<: *offline, label: "SkillRL, bank only", method: skillrl}
  skillos: {label: SkillOS-base, method: skillos}
  memp: {label: MemP, method: &memp {name: memp, retriever: bm25}}
  dynamic-cheatsheet: {label: Dynamic Cheatsheet, method: dynamic-cheatsheet}
  ace: {label: ACE, method: ace}

  # The controls: each method learns as above, and its actor is shown nothing of it.
  expel-emptied: {<<: *offline, label: "ExpeL, emptied", method: {name: no-retrieval, of: *expel}}
  reasoningbank-emptied: {label: "ReasoningBank, emptied", method: {name: no-retrieval, of: *reasoningbank}}
  skillrl-emptied: {<<: *offline, label: "SkillRL, emptied", method: {name: no-retrieval, of: skillrl}}
  skillos-emptied: {label: "SkillOS-base, emptied", method: {name: no-retrieval, of: skillos}}
  memp-emptied: {label: "MemP, emptied", method: {name: no-retrieval, of: *memp}}
  dynamic-cheatsheet-emptied: {label: "Dynamic Cheatsheet, emptied", method: {name: no-retrieval, of: dynamic-cheatsheet}}
  ace-emptied: {label: "ACE, emptied", method: {name: no-retrieval, of: ace}}
