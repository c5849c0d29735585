"""ACE, Agentic Context Engineering: a playbook of bullets that a program edits and no model rewrites."""
