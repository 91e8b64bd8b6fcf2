"""Serve a stored agent to CopilotKit or any other AG-UI client."""

try:
    from stepframe.ag_ui._endpoint import endpoint
except ImportError as error:
    raise ImportError(
        'stepframe.ag_ui needs the AG-UI SDK. In the checkout, run: pip install ".[ag-ui]"'
    ) from error

__all__ = ["endpoint"]
