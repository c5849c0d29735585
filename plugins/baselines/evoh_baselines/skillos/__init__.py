"""SkillOS (arXiv 2605.06614): a frozen executor, and a curator of Markdown skills that can be trained."""
