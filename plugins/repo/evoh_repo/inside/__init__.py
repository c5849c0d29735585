"""Programs that run inside the sandbox. They import only the standard library, and little of it, to start quickly."""
