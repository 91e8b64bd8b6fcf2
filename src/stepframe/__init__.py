"""Multi-step tool-calling agents whose history is a pandas DataFrame. The manual is `llms.txt`."""

from stepframe._agent import Agent
from stepframe._edges.models.direct import OpenAICompatible
from stepframe._logic.tools import Tool, ToolSpec, tool
from stepframe._loop.hooks import Step
from stepframe._values.calls import Citation, Result, ToolCall, ToolResult
from stepframe._values.deltas import Delta
from stepframe._values.errors import (
    AuthError,
    CancelToolCall,
    ContextOverflow,
    HistoryError,
    LimitExceeded,
    ModelError,
    OutputError,
    PauseToolCall,
    RateLimitError,
    SchemaError,
    StepframeError,
    StreamInterrupted,
)
from stepframe._values.model import Model
from stepframe._values.usage import Usage
from stepframe.batch import arun_batch, run_batch

__all__ = [
    "Agent",
    "AuthError",
    "CancelToolCall",
    "Citation",
    "ContextOverflow",
    "Delta",
    "HistoryError",
    "LimitExceeded",
    "Model",
    "ModelError",
    "OpenAICompatible",
    "OutputError",
    "PauseToolCall",
    "RateLimitError",
    "Result",
    "SchemaError",
    "Step",
    "StepframeError",
    "StreamInterrupted",
    "Tool",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "arun_batch",
    "run_batch",
    "tool",
]
