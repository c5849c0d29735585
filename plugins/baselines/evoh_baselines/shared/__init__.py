"""What the methods have in common: agents, helper calls, transcripts, memory files and training play."""
