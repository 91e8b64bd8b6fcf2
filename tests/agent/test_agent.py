"""The loop as a user meets it: turns, steps, memory, carrying on, and bad input."""

import asyncio
import json
import threading

import pytest
from fake_provider import Call, Reply
from support.agents import ROUTES, joined, of_type, params_for

from stepframe import (
    Agent,
    CancelToolCall,
    LimitExceeded,
    ModelError,
    OutputError,
    Result,
    StepframeError,
    Tool,
    ToolCall,
)
from stepframe.schema import Str, tool_def_gen
from stepframe.testing import ScriptedModel

both = pytest.mark.parametrize("route", ["openai", "direct"])
OSLO = Call("weather", {"city": "Oslo"})


def weather(city: str) -> str:
    """Today's weather."""
    return f"Sunny in {city}"


def clock() -> str:
    return "noon"


@pytest.mark.parametrize("route", ROUTES)
def test_several_steps_several_calls_and_memory(server, make, via, route):
    server.script(
        Reply("Two cities.", [OSLO, Call("weather", {"city": "Lima"})]),
        Reply(calls=[Call("clock", {})]),
        "Both are sunny.",
        "You asked about Oslo.",
    )
    agent = make(route, system_message="Be brief.", tools=[weather, clock])
    deltas = via.chat(agent, user_message="Oslo or Lima?")
    responses = ["Sunny in Oslo", "Sunny in Lima", "noon"]
    assert [d["response"] for d in of_type(deltas, "tool_response")] == responses
    assert (deltas[-1]["reason"], deltas[-1]["text"]) == ("stop", "Both are sunny.")

    assert via.run(agent, "What did I ask?").text == "You asked about Oslo."
    last = server.requests[-1]
    assert last.system == "Be brief."
    assert last.tools == ["weather", "clock"]
    assert [call[1:] for call in last.calls] == [
        ("weather", {"city": "Oslo"}),
        ("weather", {"city": "Lima"}),
        ("clock", {}),
    ]
    assert all(want in got for want, (_, got) in zip(responses, last.results, strict=True))
    assert [text for _, text in last.texts if text.strip()] == [
        "Oslo or Lima?",
        "Two cities.",
        "Both are sunny.",
        "What did I ask?",
    ]


def test_a_subclass_needs_no_super_init(server, via):
    class Forecast(Tool):
        def tool_def(self):
            city = Str(name="city", enums=self.parent.cities)
            return tool_def_gen(name="forecast", description="Tomorrow", properties=[city])

        def main(self, city):
            return {"city": city, "celsius": 18}

    class Planner(Agent):
        def __init__(self):
            self.cities = ["Oslo", "Lima"]
            self.setup("Plan.", tools=[Forecast(self), self.book], **server.params("openai"))

        def book(self, city: str, nights: int = 1) -> str:
            return f"Booked {nights} nights in {city}"

        def before_call(self, tool, call):
            if call.name == "book" and call.arguments.get("nights", 1) > 14:
                raise CancelToolCall("Stays are limited to 14 nights")

    server.script(
        Reply(calls=[Call("forecast", {"city": "Lima"})]),
        Reply(calls=[Call("book", {"city": "Lima", "nights": 20})]),
        Reply(calls=[Call("book", {"city": "Lima", "nights": 2})]),
        "Booked.",
    )
    agent = Planner()
    via.chat(agent, user_message="Book somewhere warm")
    forecast, refused, booked = (text for _, text in server.requests[-1].results)
    assert json.loads(forecast) == {"city": "Lima", "celsius": 18}
    assert "limited to 14 nights" in refused
    assert booked == "Booked 2 nights in Lima"
    assert agent.usage["usd"] > 0


@both
def test_a_flag_set_at_a_tool_call_is_seen_by_that_call_alone(server, via, route):
    class Thermometer(Tool):
        def __init__(self, parent):
            self.broken = False

        def tool_def(self):
            fields = [Str(name="place"), Str(name="scale", enums=["C", "F"])]
            return tool_def_gen(name="read", description="Temperature", properties=fields)

        def main(self, place, scale="unset"):
            return json.dumps({"place": place, "scale": scale, "broken": self.broken})

    class Station(Agent):
        def __init__(self):
            self.meter = Thermometer(self)
            self.setup(system_message="Report.", **params_for(server, route))

    places = ["Quito", "Tokyo", "Paris"]
    server.script(Reply("Reading.", [Call("read", {"place": p}) for p in places]), "Done.")
    agent = Station()
    for delta in via.iterate(agent, user_message="Three cities", tools=[agent.meter]):
        agent.meter.broken = delta["type"] == "tool_call" and "tokyo" in delta["arguments"].lower()
    assert [json.loads(text) for _, text in server.requests[-1].results] == [
        {"place": place, "scale": "unset", "broken": place == "Tokyo"} for place in places
    ]


def test_a_subclass_keeps_its_own_attribute_names(via):
    names = ["model", "tools", "state", "_state", "options", "history", "name", "db", "timeout"]

    class Own(Agent):
        def __init__(self):
            self.model = "mine"
            self.setup(model=ScriptedModel(ToolCall("clock"), "Noon."), tools=[clock])
            assert self.model == "mine"
            for name in names:
                setattr(self, name, "mine")

    agent = Own()
    assert via.run(agent, "Time?").text == "Noon."
    assert {getattr(agent, name) for name in names} == {"mine"}


def test_the_default_model(server, via, monkeypatch):
    address = {k: v for k, v in server.params("openai").items() if k != "model"}
    server.script("one", "two")
    via.run(Agent(**address), "Hi")
    monkeypatch.setenv("STEPFRAME_MODEL", "openai/gpt-4o")
    via.run(Agent(**address), "Hi")
    assert [request.model for request in server.requests] == ["gpt-6-luna", "gpt-4o"]


@both
def test_parameters_reach_the_provider_and_a_turns_own_do_not_last(server, make, via, route):
    server.script("one", "two")
    agent = make(route, temperature=0.5, options={"seed": 7})
    via.run(agent, "Hi", options={"temperature": 0}, stop_words=["END"])
    via.run(agent, "Again")
    sent = [[r.body.get(key) for key in ("temperature", "seed", "stop")] for r in server.requests]
    assert sent == [[0, 7, ["END"]], [0.5, 7, None]]


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("stream", "chat"),
        ("messages", "agent.messages"),
        ("n", "n"),
        ("response_format", "json_mode"),
        ("num_retries", "retries"),
        ("fallbacks", "fallback_models"),
        ("system_prompt", "system_message"),
        ("max_step", "max_steps"),
        ("tool", "tools"),
        ("befor_call", "before_call"),
        ("paralel_tools", "parallel_tools"),
        ("citation", "citations"),
    ],
)
def test_a_reserved_or_misspelt_parameter_names_the_right_one(wrong, right):
    for attempt in (
        lambda: Agent(model=ScriptedModel(), **{wrong: 2}),
        lambda: Agent(model=ScriptedModel(), options={wrong: 2}),
        lambda: Agent(model=ScriptedModel()).chat("Hi", options={wrong: 2}),
    ):
        with pytest.raises((TypeError, ValueError), match=right):
            attempt()


@pytest.mark.parametrize(
    "setting",
    [
        {"max_steps": 0},
        {"max_steps": "3"},
        {"max_usd": -1},
        {"retries": -1},
        {"timeout": 0},
        {"model": 4},
        {"system_message": ["a"]},
        {"tools": [3]},
        {"before_call": "log"},
        {"prices": {"in": 1}},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises((TypeError, ValueError), match=next(iter(setting)).rstrip("s")):
        Agent(**{"model": ScriptedModel()} | setting)


@pytest.mark.parametrize(
    ("arguments", "error", "names"),
    [
        ({"user_message": 42}, TypeError, "int"),
        ({"user_message": b"Hi"}, TypeError, "bytes"),
        ({"user_message": [{"role": "user", "content": "Hi"}]}, TypeError, "agent.messages"),
        ({"user_message": ["Hi", None]}, TypeError, "None"),
        ({"user_message": ""}, ValueError, "blank"),
        ({"user_message": " \n"}, ValueError, "blank"),
        ({"user_message": []}, ValueError, "blank|empty"),
        ({"tools": [clock, clock]}, ValueError, "clock"),
        ({"tools": [clock], "tool_choice": "klock"}, ValueError, "klock"),
        ({"tool_choice": "required"}, ValueError, "tool"),
        ({"json_mode": "yes"}, TypeError, "json_mode"),
        ({"after_call": 3}, TypeError, "after_call"),
        ({"options": "hot"}, TypeError, "options"),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, dict) else "",
)
def test_bad_input_fails_at_once_and_leaves_the_history(via, arguments, error, names):
    agent = Agent("System", ScriptedModel("Hello", "Still here"))
    via.run(agent, "Hi")
    before = agent.to_openai()
    with pytest.raises(error, match=names):
        via.iterate(agent, **{"user_message": "More"} | arguments)
    assert agent.to_openai() == before
    assert via.run(agent, "More").text == "Still here"


def test_chat_before_setup(via):
    class Forgetful(Agent):
        def __init__(self):
            pass

    with pytest.raises(TypeError, match="setup"):
        via.iterate(Forgetful(), "Hi")


@pytest.mark.parametrize("route", ["anthropic", "gemini"])
def test_a_missing_key_is_named_and_leaves_the_history(server, via, route):
    agent = Agent("System", **server.params(route) | {"api_key": None})
    with pytest.raises(StepframeError, match=f"{route.upper()}_API_KEY"):
        via.run(agent, "Hi")
    assert not server.requests
    assert list(agent.messages["role"]) == ["system"]


def test_a_string_is_never_opened_or_fetched(server, make, via):
    texts = [__file__, f"{server.url}/cat.png", "data:image/png;base64,AAAA"]
    server.script("Just text.")
    via.run(make(), texts)
    (request,) = server.requests
    assert not request.images
    assert all(text in "".join(t for _, t in request.texts) for text in texts)


def test_tools_given_to_chat_replace_the_agents_for_that_turn(server, make, via):
    server.script("one", "two", "three")
    agent = make(tools=[weather])
    for tools in ([clock], [], None):
        via.run(agent, "Hi", tools=tools)
    assert [request.tools for request in server.requests] == [["clock"], [], ["weather"]]


@both
@pytest.mark.parametrize(
    "choice", ["required", "weather", {"type": "function", "function": {"name": "weather"}}]
)
def test_a_forced_choice_holds_for_the_first_step(server, make, via, route, choice):
    server.script(Reply(calls=[OSLO]), "Sunny.")
    via.run(make(route, tools=[weather, clock]), "Hi", tool_choice=choice)
    first, second = (request.body.get("tool_choice", "auto") for request in server.requests)
    named = {"type": "function", "function": {"name": "weather"}}
    assert (first, second) == ("required" if choice == "required" else named, "auto")


@both
def test_run_gives_the_final_answer_alone(server, make, via, route):
    server.script(Reply("Let me look.", [OSLO]), "Sunny.")
    result = via.run(make(route, tools=[weather]), "Oslo?")
    assert isinstance(result, Result)
    assert (result.text, result.output, result.citations) == ("Sunny.", None, [])
    assert (result.reason, result.usage["requests"]) == ("stop", 2)


@both
@pytest.mark.parametrize("reply", [Reply("Half an", finish="length"), Reply(refusal="I will not")])
def test_run_raises_on_a_cut_or_refused_answer(server, make, via, route, reply):
    server.script(reply, "Fine.")
    agent = make(route)
    with pytest.raises(OutputError) as caught:
        via.run(agent, "Hi")
    assert caught.value.text == reply.text + reply.refusal
    assert via.run(agent, "Shorter").text == "Fine."


def test_run_names_an_unknown_argument(via):
    with pytest.raises(TypeError, match="temperature"):
        via.run(Agent(model=ScriptedModel()), "Hi", temperature=0)


def test_with_nothing_unfinished_chat_sends_nothing(via):
    model = ScriptedModel("Hello")
    agent = Agent("System", model)
    assert [delta["type"] for delta in via.chat(agent)] == ["done"]
    via.run(agent, "Hi")
    assert [delta["type"] for delta in via.chat(agent)] == ["done"]
    assert len(model.requests) == 1


def test_carrying_on_keeps_the_turns_tools_hooks_mode_and_options(via):
    model = ScriptedModel(ToolCall("clock"), ToolCall("clock"), '{"a": 1}', "Plain")
    agent, hooked = Agent(model=model), []
    wishes = {"tools": [clock], "json_mode": True, "options": {"seed": 3}, "stop_words": ["X"]}
    hook = lambda tool, call: hooked.append(call.name)  # noqa: E731
    assert via.run(agent, "Go", before_call=hook, execute_tools=False, **wishes).reason == "paused"
    assert via.run(agent).output == {"a": 1}
    assert hooked == ["clock", "clock"]
    assert [(r["seed"], r["stop"], len(r["tools"])) for r in model.requests] == [(3, ["X"], 1)] * 3
    via.run(agent, "New turn")
    assert not model.requests[-1].keys() & {"seed", "stop", "tools", "response_format"}


def test_carrying_on_takes_what_is_given_again(via):
    model = ScriptedModel(ModelError("down", status=400), "Back")
    agent = Agent(model=model)
    with pytest.raises(ModelError):
        via.run(agent, "Hi", tools=[clock], options={"seed": 1})
    assert via.run(agent, options={"seed": 2}).text == "Back"
    assert (model.requests[1]["seed"], len(model.requests[1]["tools"])) == (2, 1)
    assert model.requests[1]["messages"] == [{"role": "user", "content": "Hi"}]


@both
@pytest.mark.parametrize("seen", range(1, 9))
def test_a_break_at_any_delta_can_be_carried_on(server, make, via, route, seen):
    booked = []

    def book(city):
        booked.append(city)

    calls = [Call("book", {"city": city}) for city in ("Oslo", "Lima")]
    server.respond = lambda request: "All booked." if request.results else Reply("On it.", calls)
    agent = make(route, tools=[book])
    deltas = via.iterate(agent, "Book both")
    for _ in range(seen):
        next(deltas)
    assert via.chat(agent)[-1]["text"] == "All booked."
    assert booked == ["Oslo", "Lima"]
    assert list(agent.messages["role"]).count("user") == 1


def test_a_new_message_cancels_pending_calls(server, make, via):
    server.script(Reply(calls=[OSLO, OSLO]), "As you wish.")
    agent = make(tools=[weather])
    next(via.iterate(agent, "Oslo?"))
    assert len(agent.pending) == 2
    via.run(agent, "Never mind")
    assert agent.pending == []
    assert list(agent.messages.query("role == 'tool'")["status"]) == ["cancelled"] * 2
    assert not any("Sunny" in text for _, text in server.requests[-1].results)


def test_a_new_turn_closes_a_suspended_one(server, make, via):
    server.script("One two three", "Second")
    agent = make()
    first = via.iterate(agent, "Hi")
    next(first)
    assert joined(via.chat(agent, "Other")) == "Second"
    with pytest.raises((StepframeError, ValueError, RuntimeError), match="turn"):
        next(first)
    assert list(agent.messages["status"])[1] == "partial"


def test_a_turn_cannot_start_inside_a_tool_or_a_hook(via):
    errors = []

    def intrude(*_):
        try:
            agent.run("Inside")
        except (StepframeError, ValueError) as error:
            errors.append(error)

    def act():
        intrude()

    agent = Agent(model=ScriptedModel(ToolCall("act"), "Done"), tools=[act], before_call=intrude)
    assert via.run(agent, "Go").text == "Done"
    assert len(errors) == 2
    assert list(agent.messages["role"]) == ["user", "tool", "assistant"]


def test_a_turn_cannot_start_during_a_request(server, make, via):
    agent, errors = make(), []

    def respond(request):
        try:
            agent.run("From another thread")
        except (StepframeError, ValueError) as error:
            errors.append(error)
        return "First"

    server.respond = respond
    assert via.run(agent, "Hi").text == "First"
    assert (len(errors), len(server.requests)) == (1, 1)


def test_max_steps_counts_from_this_call(via):
    model = ScriptedModel(*[ToolCall("clock")] * 3, "Done")
    agent = Agent(model=model, tools=[clock], max_steps=2)
    with pytest.raises(LimitExceeded, match="max_steps"):
        via.chat(agent, "Go")
    assert len(model.requests) == 2
    assert via.run(agent).text == "Done"


def test_max_steps_is_25_unless_lifted(via):
    model = ScriptedModel(*[ToolCall("clock")] * 30, "Done")
    with pytest.raises(LimitExceeded):
        via.run(Agent(model=model, tools=[clock]), "Go")
    assert len(model.requests) == 25
    model = ScriptedModel(*[ToolCall("clock")] * 30, "Done")
    assert via.run(Agent(model=model, tools=[clock], max_steps=None), "Go").text == "Done"


def test_one_conversation_can_mix_sync_and_async_turns(server, make):
    server.script("one", "two", "three", "four")
    agent = make()

    async def in_a_notebook():
        return [(await agent.arun("b")).text, agent.run("c").text]

    texts = [agent.run("a").text, *asyncio.run(in_a_notebook()), asyncio.run(agent.arun("d")).text]
    assert texts == ["one", "two", "three", "four"]


def test_a_cancelled_task_leaves_an_agent_that_goes_on():
    started = threading.Event()

    async def forever():
        started.set()
        await asyncio.Event().wait()

    async def main():
        agent = Agent(model=ScriptedModel(ToolCall("forever"), "Gave up"), tools=[forever])
        task = asyncio.create_task(agent.arun("Go"))
        await asyncio.to_thread(started.wait, 10)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await agent.arun()).text == "Gave up"
        assert agent.messages.loc[1, "status"] == "interrupted"

    asyncio.run(main())
