"""The protocols that the server speaks, and how a client addresses each."""

from __future__ import annotations

from typing import NamedTuple

API_KEY = "dummy"


class Route(NamedTuple):
    name: str
    model: str
    litellm_prefix: str
    base_path: str
    origin: str = ""  # filled in once the server has a port

    @property
    def url(self) -> str:
        return self.origin + self.base_path

    @property
    def litellm(self) -> dict[str, str]:
        """The arguments that send a LiteLLM request down this route."""
        return {"model": self.litellm_prefix + self.model, "api_base": self.url, "api_key": API_KEY}


ROUTES = {
    route.name: route
    for route in (
        Route("openai", "gpt-4o-mini", "openai/", "/v1"),
        Route("anthropic", "claude-haiku-4-5", "anthropic/", ""),
        Route("responses", "gpt-5.4", "openai/responses/", "/v1"),
        Route("gemini", "gemini-2.5-flash", "gemini/", "/v1beta"),
    )
}
