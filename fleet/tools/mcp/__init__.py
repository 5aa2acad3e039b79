"""The tools of MCP servers."""

from fleet.tools.mcp.servers import McpTools, model_name

__all__ = ["McpTools", "model_name"]
