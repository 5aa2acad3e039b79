"""`[web]` and `[mcp.NAME]`."""

from fleet.settings.section import Section


class Web(Section):
    pass


class McpServer(Section):
    pass
