# From this folder: evoh run migrate.yaml out=runs/migrate
env: {name: crm.py:Crm, folder: runs/databases}
method:
  name: bpe
  progress: long-plan
  prompt: {calls: native, layout: conversation, compact_at: 3000}
policy: clerk.py:Clerk
max_steps: 8000
report: false
stages:
  evaluate: {}
