"""Structured output: validation, repair and streamed partial values."""

import datetime as dt
import json

import pydantic
import pytest
from fake_provider import Call, Reply
from hypothesis import given, settings
from hypothesis import strategies as st
from support.agents import ROUTES, joined, of_type

from stepframe import Agent, OutputError
from stepframe.schema import Array, Int, Nullable, Object, Str, structured_outputs_gen
from stepframe.testing import ScriptedModel

both = pytest.mark.parametrize("route", ["openai", "direct"])
TRIP = structured_outputs_gen("trip", [Str("city", enums=["Oslo"]), Int("nights", minimum=1)])
GOOD = {"city": "Oslo", "nights": 2}


class Leg(pydantic.BaseModel):
    on: dt.date = pydantic.Field(alias="departureDay")
    note: str | None = None


class Journey(pydantic.BaseModel):
    legs: list[Leg]

    @pydantic.field_validator("legs")
    @classmethod
    def some(cls, legs):
        if not legs:
            raise ValueError("a journey needs a leg")
        return legs


def forecast(city: str):
    return "Sunny"


@pytest.mark.parametrize("route", ROUTES)
def test_every_provider_is_given_the_schema(server, make, via, route):
    guests = Array("guestlist", item=Object("guest", properties=[Nullable(Str("name"))]))
    optional = structured_outputs_gen("party", [guests, Int("n", maximum=3)], ["guestlist"])
    cases = [
        (TRIP, GOOD, b"nights"),
        (optional, {"guestlist": [{"name": None}]}, b"guestlist"),
        (Journey, {"legs": [{"departureDay": "2024-05-23", "note": None}]}, b"departureDay"),
        (True, {"any": 1}, b"JSON"),
    ]
    for json_mode, answer, word in cases:
        server.script(json.dumps(answer))
        deltas = via.chat(make(route), "Plan", json_mode=json_mode)
        assert deltas[-1]["output"] == of_type(deltas, "text")[-1]["partial"] == answer
        assert word in server.requests[-1].raw


@pytest.mark.parametrize("route", ROUTES)
def test_tools_stay_callable_and_a_wrong_answer_is_repaired(server, make, via, route):
    wrong = json.dumps({"city": "Rome", "nights": 2})
    server.script(Reply("Checking.", [Call("forecast", {"city": "Oslo"})]), wrong, json.dumps(GOOD))
    deltas = via.chat(make(route, tools=[forecast]), "Plan", json_mode=TRIP)
    (retry,) = of_type(deltas, "retry")
    assert server.requests[0].tools == ["forecast"]
    assert "city" in retry["reason"] and "Oslo" in server.requests[-1].texts[-1][1]
    assert joined(deltas[deltas.index(retry) :]) == deltas[-1]["text"] == json.dumps(GOOD)
    assert of_type(deltas, "text")[0]["partial"] is None
    assert deltas[-1]["output"] == of_type(deltas, "text")[-1]["partial"] == GOOD


def test_a_pydantic_class_gives_an_instance_and_its_validators_count(via):
    model = ScriptedModel('{"legs": []}', '{"legs": [{"departureDay": "2024-05-23"}]}')
    result = via.run(Agent(model=model), "Plan", json_mode=Journey)
    assert result.output == Journey(legs=[Leg(departureDay=dt.date(2024, 5, 23))])
    assert "a journey needs a leg" in model.requests[1]["messages"][-1]["content"]


def test_true_asks_the_agent_at_that_moment(server, via):
    class Thinker(Agent):
        def __init__(self):
            self.setup(system_message="Think.", **server.params("openai"))

        def structured_outputs(self):
            fields = [Str(name=self.field, description="Write here")]
            return structured_outputs_gen(name="thought", properties=fields, required=[self.field])

    agent = Thinker()
    for field in ("first", "second"):
        agent.field = field
        server.script(json.dumps({field: "x"}))
        assert via.chat(agent, user_message="Hi", json_mode=True)[-1]["output"] == {field: "x"}
        sent = server.requests[-1].body["response_format"]["json_schema"]["schema"]
        assert sent["required"] == [field]


@pytest.mark.parametrize("wrong", ["[1]", "null", "Sure!", '{"a": NaN}', '{"a": 1} {"b": 2}'])
def test_with_no_schema_only_an_object_will_do(via, wrong):
    deltas = via.chat(Agent(model=ScriptedModel(wrong, '{"a": 1}')), "Hi", json_mode=True)
    assert (len(of_type(deltas, "retry")), deltas[-1]["output"]) == (1, {"a": 1})


@pytest.mark.parametrize(("setup", "requests"), [({}, 3), ({"repairs": 0}, 1), ({"repairs": 1}, 2)])
def test_repairs_run_out(via, setup, requests):
    model = ScriptedModel(*['{"city": "Oslo"}'] * requests, json.dumps(GOOD))
    agent = Agent(model=model, **setup)
    with pytest.raises(OutputError, match="nights") as caught:
        via.chat(agent, "Plan", json_mode=TRIP)
    assert (caught.value.text, len(model.requests)) == ('{"city": "Oslo"}', requests)
    assert via.run(agent).output == GOOD


@both
@pytest.mark.parametrize("reply", [Reply('{"city": "O', finish="length"), Reply(refusal="No.")])
def test_a_cut_or_refused_answer_is_an_error_also_under_chat(server, make, via, route, reply):
    server.script(reply)
    with pytest.raises(OutputError) as caught:
        via.chat(make(route), "Plan", json_mode=TRIP)
    assert caught.value.text == reply.text + reply.refusal


def test_a_fenced_answer_needs_no_repair(via):
    model = ScriptedModel(f"```json\n{json.dumps(GOOD)}\n```")
    deltas = via.chat(Agent(model=model), "Plan", json_mode=TRIP)
    assert deltas[-1]["output"] == deltas[-2]["partial"] == GOOD


def test_a_partial_string_grows(via):
    deltas = via.chat(
        Agent(model=ScriptedModel('{"a": "one two", "b": [1]}')), "Hi", json_mode=True
    )
    assert [delta["partial"] for delta in deltas[:-1]] == [
        {},
        {"a": "one"},
        {"a": "one two"},
        {"a": "one two"},
        {"a": "one two", "b": [1]},
    ]


def test_editing_a_partial_does_not_change_the_output(via):
    agent = Agent(model=ScriptedModel('{"a": [1], "b": 2}'))
    for delta in via.iterate(agent, "Hi", json_mode=True):
        if delta["type"] == "text":
            delta["partial"].get("a", []).clear()
    assert delta["output"] == {"a": [1], "b": 2}


class Chunked:
    """The least that the `Model` protocol asks for."""

    name = "chunked"

    def __init__(self, text, cuts):
        edges = [0, *sorted({cut % len(text) for cut in cuts} - {0}), len(text)]
        self.pieces = [text[a:b] for a, b in zip(edges, edges[1:], strict=False)]

    def stream(self, request):
        yield from ({"choices": [{"delta": {"content": piece}}]} for piece in self.pieces)
        yield {"choices": [{"finish_reason": "stop"}]}

    async def astream(self, request):
        for chunk in self.stream(request):
            yield chunk


def is_start_of(part, whole):
    if isinstance(whole, str):
        return isinstance(part, str) and whole.startswith(part)
    if isinstance(whole, dict):
        keys = list(whole)[: len(part)]
        return list(part) == keys and is_start_of(list(part.values()), list(whole.values()))
    if isinstance(whole, list):
        last = len(part) - 1
        return not part or (part[:last] == whole[:last] and is_start_of(part[last], whole[last]))
    return part == whole


TEXTS = st.text('ab "\\/\n{}[],:é😀\u2028`', max_size=6)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | TEXTS
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(TEXTS, v, max_size=3), max_leaves=8
)


@settings(max_examples=120)
@given(
    value=st.dictionaries(TEXTS, VALUES, min_size=1, max_size=3),
    escaped=st.booleans(),
    indent=st.sampled_from([None, 1]),
    cuts=st.lists(st.integers(0, 300)) | st.just(range(300)),
)
def test_partial_only_grows_under_any_chunking(value, escaped, indent, cuts):
    text = json.dumps(value, ensure_ascii=escaped, indent=indent)
    agent = Agent(model=Chunked(text, cuts))
    live = [d["partial"] for d in agent.chat("Hi", json_mode=True) if d["type"] == "text"]
    assert live[-1] == value
    assert None not in live
    assert all(is_start_of(a, b) for a, b in zip(live, live[1:], strict=False))
    kept = of_type(agent.chat("Again", json_mode=True), "text")
    assert [delta["partial"] for delta in reversed(kept)] == live[::-1]


@settings(max_examples=60)
@given(st.text('{}[]",:\\ 1eu-`n\ud83d', min_size=1, max_size=12))
def test_partial_never_raises_on_broken_json(text):
    agent = Agent(model=Chunked(text + "!", range(20)), repairs=0)
    with pytest.raises(OutputError):
        for delta in agent.chat("Hi", json_mode=True):
            json.dumps(delta["partial"])
