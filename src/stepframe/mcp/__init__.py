"""The tools of an MCP server, as ordinary tools."""

try:
    from stepframe.mcp._endpoint import MCPServerError
    from stepframe.mcp._server import MCPServer
except ImportError as error:
    raise ImportError(
        "stepframe.mcp needs version 2.4 or later of the MCP SDK. "
        'In the checkout, run: pip install ".[mcp]"'
    ) from error

__all__ = ["MCPServer", "MCPServerError"]
