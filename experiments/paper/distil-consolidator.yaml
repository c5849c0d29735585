# Distils the consolidator, Claude Opus, into Qwen3-1.7B, and scores the student by its agreement with the teacher's
# edits. Needs ANTHROPIC_API_KEY and one GPU. Checked by dry run only.
# A script plays the games, so only consolidation is paid for. For a model's own notes, set roles.teacher to that model.
env: alfworld
method: {name: bpe, batch: 8, experience: {consolidator: model, paper_rules: true}}
policy: scripted
roles:
  consolidator:
    name: anthropic
    model: claude-opus-4-8
    thinking: false
# A guard, below what the run may cost. See --dry-run, then raise it.
max_dollars: 20
stages:
  collect: {limit: 2000}
  # The teacher's edits on games that the student never trains on. The bank that this stage grows is not used again.
  reference: {name: evaluate, role: teacher, split: valid_seen, memory: collect, learn: true, batch: 4}
  # A student trained from scratch puts its `init` stage here.
  init: null
  sft:
    role: consolidator
    calls: [consolidator]
    episodes: collect
    roles.consolidator: &student
      {name: transformers, model: Qwen/Qwen3-1.7B, thinking: false, temperature: 0, max_tokens: 4096, max_prompt_tokens: 12288, dtype: bfloat16}
    lora: {rank: 32, alpha: 64}
    learning_rate: 1.0e-4
    epochs: 3
    batch: 8
    micro_batch: 1
    gradient_checkpointing: true
  agreement-untrained: {name: agreement, episodes: reference, roles.consolidator: *student}
  agreement: {episodes: reference, weights: sft, roles.consolidator: *student}
