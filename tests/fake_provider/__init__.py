"""A scripted LLM provider on loopback that refuses what the real ones refuse."""

from .script import Call, Fail, Raw, Reply
from .server import FakeProvider

__all__ = ["Call", "Fail", "FakeProvider", "Raw", "Reply"]
