"""`await step.ask(...)` in an async hook, under both drivers."""

import pytest

from stepframe import Agent, ModelError
from stepframe.testing import ScriptedModel

QUESTION = [{"role": "user", "content": "A title?"}]


@pytest.mark.parametrize("kind", ["before_step", "after_step"])
def test_an_async_hook_awaits_a_side_request_whose_cost_is_counted(kind, make, server, via):
    titles = []

    async def title(step):
        titles.extend([await step.ask(QUESTION), await step.ask(QUESTION)])

    server.respond = lambda request: "Greeting" if b"A title?" in request.raw else "Hello."
    agent = make("direct", **{kind: title})
    result = via.run(agent, "Hi")
    assert (titles, result.text, result.usage["requests"]) == (["Greeting"] * 2, "Hello.", 3)
    assert list(agent.messages.content) == ["Hi", "Hello."]


def test_an_async_hook_can_catch_the_failure_of_its_side_request(via):
    async def title(step):
        with pytest.raises(ModelError, match="No titles"):
            await step.ask(QUESTION)

    model = ScriptedModel(ModelError("No titles", status=400), "Hello.")
    assert via.run(Agent(model=model, before_step=title), "Hi").text == "Hello."
