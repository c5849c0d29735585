"""SkillRL (arXiv 2602.08234): a distilled skill bank, an actor trained to use it, and growth from failures."""
