"""The skill bank file and retrieval that evoh's methods share."""
