"""Multi-step tool-calling agents whose history is a pandas DataFrame. The manual is `llms.txt`."""

from stepframe._agent import Agent
from stepframe._content.files import File
from stepframe._loop.hooks import AfterCall, BeforeCall, Step, StepHook
from stepframe._models.litellm.model import LiteLLMModel
from stepframe._models.model import Model, Profile
from stepframe._models.openai_compatible import OpenAICompatible
from stepframe._tools.context import ToolContext
from stepframe._tools.tool import Tool, ToolSpec, tool
from stepframe._types.deltas import (
    CitationDelta,
    Delta,
    DoneDelta,
    PendingCall,
    ProviderToolDelta,
    ReasoningDelta,
    RetryDelta,
    TextDelta,
    ToolCallDelta,
    ToolProgressDelta,
    ToolResponseDelta,
)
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
from stepframe._types.results import Citation, Result, Source, ToolCall, ToolResult
from stepframe._types.usage import Usage
from stepframe.batch import arun_batch, run_batch

__version__ = "0.2.0"

__all__ = [
    "AfterCall",
    "Agent",
    "AuthError",
    "BeforeCall",
    "CancelToolCall",
    "Citation",
    "CitationDelta",
    "ContextOverflow",
    "Delta",
    "DoneDelta",
    "File",
    "HistoryError",
    "LimitExceeded",
    "LiteLLMModel",
    "Model",
    "ModelError",
    "OpenAICompatible",
    "OutputError",
    "PauseToolCall",
    "PendingCall",
    "Profile",
    "ProviderToolDelta",
    "RateLimitError",
    "ReasoningDelta",
    "Result",
    "RetryDelta",
    "SchemaError",
    "Source",
    "Step",
    "StepHook",
    "StepframeError",
    "StreamInterrupted",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolContext",
    "ToolProgressDelta",
    "ToolResponseDelta",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "arun_batch",
    "run_batch",
    "tool",
]
