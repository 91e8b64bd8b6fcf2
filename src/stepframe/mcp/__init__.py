"""The tools of an MCP server, as ordinary tools."""

try:
    from stepframe.mcp._endpoint import MCPServerError
    from stepframe.mcp._server import MCPServer
except ImportError as error:
    raise ImportError(
        'stepframe.mcp needs the MCP SDK. In the checkout, run: pip install ".[mcp]"'
    ) from error

__all__ = ["MCPServer", "MCPServerError"]
