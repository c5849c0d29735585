"""The environment `repo`: fix code with file tools, and run its tests in a sandbox."""
