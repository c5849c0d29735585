"""ExpeL (arXiv 2308.10144): gather with retries, extract rules by vote, and retrieve successes as examples."""
