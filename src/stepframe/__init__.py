"""Multi-step tool-calling agents whose history is a pandas DataFrame. The manual is `llms.txt`."""

from stepframe._agent import Agent
from stepframe._loop.hooks import Step
from stepframe._models.litellm.model import LiteLLMModel
from stepframe._models.model import Model, Profile
from stepframe._models.openai_compatible import OpenAICompatible
from stepframe._tools.tool import Tool, ToolSpec, tool
from stepframe._types.deltas import Delta
from stepframe._types.errors import (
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
from stepframe._types.results import Citation, Result, ToolCall, ToolResult
from stepframe._types.usage import Usage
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
    "LiteLLMModel",
    "Model",
    "ModelError",
    "OpenAICompatible",
    "OutputError",
    "PauseToolCall",
    "Profile",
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
