"""A scripted LLM provider on loopback that refuses what the real ones refuse."""

from .routes import CLOUDS
from .script import Call, Fail, Raw, Reply
from .server import FakeProvider

__all__ = ["CLOUDS", "Call", "Fail", "FakeProvider", "Raw", "Reply"]
