# Claude Opus 4.8 in every role, with the key in ANTHROPIC_API_KEY. Extend this to use it in an experiment.
# The paper used Opus 4.5, which is served until 2027-01-22: policy.model=claude-opus-4-5
# Opus 5.5 and later need `thinking: null`, and may refuse the instruction to reason inside the reply.
policy:
  name: anthropic
  model: claude-opus-4-8
  thinking: false
# A guard, below what a whole run may cost. See --dry-run, then raise it.
max_dollars: 20
