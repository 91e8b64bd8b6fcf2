"""Tools take the default model to the Responses API, which must change nothing else."""

import pytest
from fake_provider import Fail, Reply
from fake_provider.client_side import forecasts

from stepframe import ModelError, Tool
from stepframe.schema import Str, tool_def_gen

LUNA = "gpt-6-luna"
on_openai_and_azure = pytest.mark.parametrize(
    ("route", "model"), [("openai", LUNA), ("azure-responses", None)]
)


class Strict(Tool):
    def tool_def(self):
        definition = tool_def_gen("strict", "Strict.", [Str("city")], required=["city"])
        definition["function"]["parameters"]["additionalProperties"] = False
        definition["function"]["strict"] = True
        return definition

    def main(self, city):
        return city


@on_openai_and_azure
def test_tools_are_not_strict_and_nothing_is_stored(route, model, server, make, via, weather):
    server.script(Reply(calls=forecasts("Oslo"), reasoning="Look."), "Sunny.")
    via.run(make(route, model, tools=[weather.forecast, Strict()]), "Oslo?")
    for request in server.requests:
        assert "/responses" in request.path and request.body["store"] is False
        assert [tool["strict"] for tool in request.body["tools"]] == [False, True]
    assert server.requests[1].body["input"][1]["encrypted_content"]


def test_the_user_can_have_it_stored(either_stream, server, make, weather):
    server.script("Hello.", "Hello.")
    for options in ({}, {"store": True}):
        make("openai", LUNA, tools=[weather.forecast], **options, **either_stream).run("Hi")
    assert [request.body["store"] for request in server.requests] == [False, True]


def test_a_model_that_does_not_reason_is_not_asked_to_encrypt(server, make):
    server.script("Hello.")
    make("responses", "openai/responses/gpt-4.1").run("Hi")
    assert server.requests[0].body["store"] is False


@on_openai_and_azure
@pytest.mark.parametrize("later", [{"tools": []}, {"options": {"reasoning_effort": "none"}}])
def test_nothing_of_responses_reaches_chat(later, route, model, server, make, weather):
    server.script(Reply("Checking.", forecasts("Oslo"), "Look."), "Sunny.", "Bye.")
    agent = make(route, model, tools=[weather.forecast])
    agent.run("Oslo?")
    agent.run("Thanks.", **later)
    last = server.requests[-1]
    assert "/chat/completions" in last.path
    keys = {key for message in last.body["messages"] for key in message}
    assert keys <= {"role", "content", "tool_calls", "tool_call_id"}


def test_a_gateway_with_only_chat_completions_is_asked_there(server, make, via, weather):
    server.strict = False  # the gateway has its own way to the model
    server.script(Fail(404, "Not Found"), Reply(calls=forecasts("Oslo")), "Sunny.")
    agent = make("openai", LUNA, tools=[weather.forecast], retries=0)
    assert via.run(agent, "Oslo?").text == "Sunny."
    assert [request.route for request in server.requests] == ["responses", "openai", "openai"]


def test_such_a_gateway_that_refuses_tools_gets_the_right_advice(server, make, via, weather):
    server.strict = False
    server.script(Fail(404, "Not Found"), Fail(400, "Please use /v1/responses instead."))
    with pytest.raises(ModelError, match='no Responses API.*reasoning_effort="none"'):
        via.run(make("openai", LUNA, tools=[weather.forecast]), "Oslo?")
