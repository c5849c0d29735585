# GPT-5.6 Terra in every role, with the key in OPENAI_API_KEY. Extend this to use it in an experiment.
# The paper used GPT-4.1, which is served until 2027-01-14: policy.model=gpt-4.1 policy.effort=null policy.max_tokens=4096
policy:
  name: openai
  model: gpt-5.6-terra
  effort: low
  # Its thinking counts as reply.
  max_tokens: 8192
# A guard, below what a whole run may cost. See --dry-run, then raise it.
max_dollars: 20
