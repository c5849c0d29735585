"""The environment `mcp`: the tools of MCP servers, with tasks and a grader that the user supplies."""

from evoh_mcp.bridge.records import Outcome

__all__ = ["Outcome"]
