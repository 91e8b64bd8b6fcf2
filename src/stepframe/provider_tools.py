"""Tools that the provider runs, which go in `tools=[...]` beside your own.

They run on the provider's servers, so no call hook and no approval can stop them.
"""

from stepframe._tools.provider_tools import CodeExecution, ProviderTool, WebSearch

__all__ = ["CodeExecution", "ProviderTool", "WebSearch"]
