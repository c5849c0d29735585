"""ReAct, ExpeL, ReasoningBank, SkillRL, SkillOS, MemP, Dynamic Cheatsheet and ACE for evoh."""
