"""The Model Context Protocol, on its official SDK: use servers' tools, and serve ours."""

from importlib.util import find_spec

from ferrule.errors import FerruleError

if not find_spec("mcp"):
    raise FerruleError("MCP needs its SDK. Install Ferrule with the [mcp] extra.")

from ferrule.integrations.mcp.client import McpTools
from ferrule.integrations.mcp.serving import mcp_server

__all__ = ["McpTools", "mcp_server"]
