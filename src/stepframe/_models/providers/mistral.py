"""Mistral's models, wherever they are served: the rules are in their chat template."""

from __future__ import annotations

import re

from stepframe._models.providers.base import Provider, Replay, Route
from stepframe._types.json import Json

_NAME = re.compile(r"(mi[sx]|minis|magis|codes|devs|pix)tral")


class Mistral(Provider):
    family = "mistral"
    routes = {"mistral": Route()}
    call_id = re.compile(r"[a-zA-Z0-9]{9}")
    takes_own_ids = system_anywhere = assistant_first = user_after_result = False

    def serves(self, name: str, provider: str) -> bool:
        return provider == "mistral" or bool(_NAME.search(name))

    def restore(self, message: Json, replay: Replay) -> None:
        if replay.profile.provider == "mistral" and "thinking" in replay.data:
            message["reasoning_content"] = replay.data["thinking"]
        else:
            super().restore(message, replay)
