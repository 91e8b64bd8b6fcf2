import asyncio
import json
import subprocess
import sys

import pytest
from fake_provider import Call, Fail, Reply
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from PIL import Image

from stepframe import Agent, AuthError, CancelToolCall, ToolCall, run_batch, tool, tracing
from stepframe.context import summarize_older
from stepframe.provider_tools import WebSearch
from stepframe.testing import ScriptedModel


class Recorder(SpanProcessor):
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.started = []
        self.provider.add_span_processor(self)
        self.tracer = self.provider.get_tracer("test")

    def on_start(self, span, parent_context=None):
        self.started.append(span)

    def named(self, start=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(start)]

    def edges(self):
        names = {span.context.span_id: span.name for span in self.named()}
        return [(span.parent and names[span.parent.span_id], span.name) for span in self.named()]

    def text(self):
        return "".join(span.to_json() for span in self.named())


@pytest.fixture
def spans():
    recorder = Recorder()
    tracing.enable(recorder.provider)
    yield recorder
    tracing.disable()
    assert [span.name for span in recorder.started if span.end_time is None] == []


def forecast(city: str):
    """Private description."""
    return {"sky": "private-sun"}


def test_a_request_counts_its_cache_writes(spans, server, make, via):
    server.script(Reply("Hi.", usage={"prompt": 100, "completion": 2, "cache_write": 80}))
    via.chat(make("anthropic"), "Hello")
    assert spans.named("chat")[0].attributes["gen_ai.usage.cache_write.input_tokens"] == 80


def test_a_turn_its_requests_and_its_tool(spans, server, make, via):
    usage = {"prompt": 100, "completion": 20, "cached": 60, "reasoning": 5}
    server.script(
        Reply(calls=[Call("forecast", {"city": "Oslo"}, "call_1")], usage=usage),
        Reply("Sunny.", usage=(130, 3)),
    )
    agent = make("direct", tools=[forecast], temperature=0.5, max_completion_tokens=50)
    via.chat(agent, "Weather?")
    first, called, second, turn = spans.named()
    assert spans.edges() == [
        ("invoke_agent Agent", "chat gpt-4o-mini"),
        ("invoke_agent Agent", "execute_tool forecast"),
        ("invoke_agent Agent", "chat gpt-4o-mini"),
        (None, "invoke_agent Agent"),
    ]
    assert (first.kind, called.kind, turn.kind) == (SpanKind.CLIENT, *[SpanKind.INTERNAL] * 2)
    assert first.attributes["gen_ai.response.id"] and first.attributes["gen_ai.response.model"]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "custom",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.finish_reasons": ("tool_call",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.reasoning.output_tokens": 5,
    }
    assert {key: first.attributes.get(key) for key in expected} == expected
    assert second.attributes["gen_ai.response.finish_reasons"] == ("stop",)
    assert dict(called.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "forecast",
        "gen_ai.tool.call.id": "call_1",
        "gen_ai.tool.type": "function",
        "stepframe.status": "ok",
    }
    assert turn.attributes["gen_ai.agent.name"] == "Agent"
    assert turn.attributes["gen_ai.usage.input_tokens"] == 230
    assert turn.attributes["stepframe.usd"] == agent.usage["usd"] > 0
    assert {span.status.status_code for span in spans.named()} == {StatusCode.UNSET}


@pytest.mark.parametrize(
    ("route", "provider", "model"),
    [
        ("openai", "openai", "gpt-4o-mini"),
        ("anthropic", "anthropic", "claude-sonnet-5-5"),
        ("gemini", "gcp.gemini", "gemini-3.5-flash"),
        ("cohere", "cohere", "command-a-03-2025"),
        ("mistral", "mistral_ai", "mistral-small-latest"),
    ],
)
def test_each_provider_with_content_and_no_key(route, provider, model, spans, server, make, via):
    tracing.enable(spans.provider, content=True)
    server.script(Reply(calls=[Call("forecast", {"city": "Oslo"})]), "Sunny.")
    via.run(make(route, tools=[forecast], extra_headers={"X-Key": "sk-fake-header"}), "Weather?")
    last = spans.named(f"chat {model}")[1].attributes
    assert (last["gen_ai.provider.name"], last["gen_ai.request.model"]) == (provider, model)
    assert "private-sun" in last["gen_ai.input.messages"]
    assert "sk-fake" not in spans.text()


def test_no_content_unless_asked(spans, via):
    def fail():
        raise ValueError("private-error")

    calls = ["private-plan", ToolCall("forecast", {"city": "private-city"}), ToolCall("fail")]
    model = ScriptedModel(calls, "private-answer")
    via.run(Agent("private-system", model, tools=[forecast, fail]), "private-question")
    assert len(spans.named()) == 5
    assert "private" not in spans.text().lower()


def test_content_is_what_the_model_saw(spans, via):
    def hide(tool, call, result):
        result.output = "[filtered]"

    tracing.enable(spans.provider, content=True)
    model = ScriptedModel(["Looking.", ToolCall("forecast", {"city": "Oslo"}, "c1")], "Sunny.")
    agent = Agent("Be brief.", model, tools=[forecast], after_call=hide)
    via.run(agent, ["Weather?", Image.new("RGB", (2, 2))])
    first, called, second, turn = (span.attributes for span in spans.named())

    def said(role, text, *parts, **more):
        return {"role": role, "parts": [{"type": "text", "content": text}, *parts], **more}

    call = {"type": "tool_call", "id": "c1", "name": "forecast", "arguments": '{"city":"Oslo"}'}
    response = {"type": "tool_call_response", "id": "c1", "response": "[filtered]"}
    assert json.loads(second["gen_ai.input.messages"]) == [
        said("system", "Be brief."),
        said("user", "Weather?"),
        said("assistant", "Looking.", call),
        {"role": "tool", "parts": [response]},
    ]
    assert json.loads(first["gen_ai.output.messages"]) == [
        said("assistant", "Looking.", call, finish_reason="tool_call")
    ]
    assert json.loads(first["gen_ai.tool.definitions"])[0]["name"] == "forecast"
    assert called["gen_ai.tool.call.arguments"] == '{"city":"Oslo"}'
    assert called["gen_ai.tool.call.result"] == "[filtered]"
    assert json.loads(turn["gen_ai.input.messages"]) == [said("user", "Weather?")]
    assert json.loads(turn["gen_ai.output.messages"]) == [
        said("assistant", "Sunny.", finish_reason="stop")
    ]
    assert "private-sun" not in spans.text() and "base64" not in spans.text()


def test_each_try_is_a_span_and_an_echoed_key_stays_out(spans, server, make, via, no_backoff):
    tracing.enable(spans.provider, content=True)
    server.script(Fail(429, "Slow down"), Fail(401, f"Bad {server.params('openai')['api_key']}"))
    with pytest.raises(AuthError):
        via.run(make("direct"), "Hi")
    kinds = [span.attributes["error.type"] for span in spans.named()]
    assert kinds == ["RateLimitError", "AuthError", "AuthError"]
    assert {span.status.status_code for span in spans.named()} == {StatusCode.ERROR}
    assert "sk-fake" not in spans.text()


def test_a_tools_failure_marks_only_its_own_span(spans, via):
    def fail():
        raise KeyError("x")

    def decline():
        raise CancelToolCall("no")

    @tool(timeout=0.01)
    async def slow():
        await asyncio.Event().wait()

    model = ScriptedModel([ToolCall("fail"), ToolCall("decline"), ToolCall("slow")], "Done.")
    via.run(Agent(model=model, tools=[fail, decline, slow]), "Go")
    assert [
        (span.attributes["stepframe.status"], span.attributes.get("error.type"))
        for span in spans.named("execute_tool")
    ] == [("error", "KeyError"), ("cancelled", None), ("interrupted", "TimeoutError")]
    assert spans.named("invoke_agent")[0].status.is_ok


@pytest.mark.parametrize("stop_at", ["text", "tool_progress"])
def test_leaving_a_turn_ends_its_spans_with_no_error(stop_at, spans, via):
    def work():
        yield "half"

    agent = Agent(model=ScriptedModel(["On it.", ToolCall("work")], "Hi."), tools=[work])
    deltas = via.iterate(agent, "Go")
    next(delta for delta in deltas if delta["type"] == stop_at)
    tracing.disable()
    via.run(agent, "Never mind")
    inner, turn = spans.named()[-2:]
    assert inner.name == ("chat scripted" if stop_at == "text" else "execute_tool work")
    for span in (inner, turn):
        assert span.attributes["stepframe.status"] == "interrupted"
        assert span.status.is_ok and "error.type" not in span.attributes


@pytest.mark.parametrize("parallel", [False, True])
def test_a_failing_filter_ends_every_span_and_exports_no_result(parallel, spans, via):
    def broken(tool, call, result):
        raise KeyError("x")

    tracing.enable(spans.provider, content=True)
    model = ScriptedModel([ToolCall("forecast", {"city": "Oslo"})] * 2)
    with pytest.raises(KeyError):
        via.run(
            Agent(model=model, tools=[forecast], after_call=broken, parallel_tools=parallel), "Go"
        )
    assert spans.named("invoke_agent")[0].attributes["error.type"] == "KeyError"
    assert spans.named("execute_tool") and "private-sun" not in spans.text()


def test_a_summary_and_a_call_by_hand_have_spans(spans, via):
    model = ScriptedModel("Noted.", "Summary.", ToolCall("forecast", {"city": "Oslo"}))
    agent = Agent(model=model, tools=[forecast], before_step=summarize_older(tokens=250))
    via.run(agent, "one " * 150)
    via.run(agent, "two " * 150, execute_tools=False)
    via.execute(agent)
    assert len(spans.named("chat")) == agent.usage["requests"] == 3
    assert ("invoke_agent Agent", "execute_tool forecast") in spans.edges()


def test_the_rows_of_a_batch_join_the_callers_trace(spans):
    with spans.tracer.start_as_current_span("app"):
        run_batch(lambda: Agent(model=ScriptedModel("Ok.")), ["a", "b"], progress=False)
    assert spans.edges().count(("app", "invoke_agent Agent")) == 2


def test_cancelling_a_task_is_no_error(spans):
    async def main():
        async def work():
            task.cancel()
            await asyncio.Event().wait()

        agent = Agent(model=ScriptedModel(ToolCall("work")), tools=[work])
        await asyncio.wait([task := asyncio.create_task(agent.arun("Go"))])

    asyncio.run(main())
    assert [span.status.is_ok for span in spans.named()] == [True] * 3


@pytest.mark.parametrize("parallel", [False, True])
def test_spans_nest_and_the_callers_context_is_left_alone(parallel, spans, via):
    class Researcher(Agent):
        pass

    def query():
        spans.tracer.start_span("sql").end()

    async def fetch():
        spans.tracer.start_span("http").end()

    helper = Researcher(model=ScriptedModel("Found.")).as_tool("research", "Looks things up")
    calls = [ToolCall("query"), ToolCall("fetch"), ToolCall("research", {"message": "Find it"})]
    tools = [query, fetch, helper]
    agent = Agent(model=ScriptedModel(calls, "Done."), tools=tools, parallel_tools=parallel)
    with spans.tracer.start_as_current_span("app") as app:
        for _ in via.iterate(agent, "Go"):
            assert get_current_span() is app
    assert set(spans.edges()) >= {
        ("app", "invoke_agent Agent"),
        ("execute_tool query", "sql"),
        ("execute_tool fetch", "http"),
        ("execute_tool research", "invoke_agent Researcher"),
        ("invoke_agent Researcher", "chat scripted"),
    }


def test_a_resumed_turn_counts_its_tokens_once(spans, via, tmp_path):
    model = ScriptedModel(ToolCall("forecast", {"city": "Oslo"}), "Sunny.")
    tools = [tool(name="forecast", needs_approval=True)(lambda city: "sun")]
    agent = Agent(model=model, tools=tools, db=tmp_path / "chats.db", session="ann")
    via.run(agent, "Go")
    agent.approve(agent.pending[0])
    via.run(agent)
    turns = [span.attributes for span in spans.named("invoke_agent")]
    assert [turn["gen_ai.response.finish_reasons"] for turn in turns] == [("paused",), ("stop",)]
    assert sum(turn["gen_ai.usage.input_tokens"] for turn in turns) == agent.usage["prompt_tokens"]
    assert "stepframe.usd" not in turns[0]  # the price is unknown, which is not 0
    assert {span.attributes["gen_ai.conversation.id"] for span in spans.named()} == {"ann"}


def test_disable(spans, via):
    agent = Agent(model=ScriptedModel("One.", "Two."))
    via.run(agent, "Go")
    tracing.disable()
    via.run(agent, "Again")
    assert len(spans.named()) == 2


def test_nothing_loads_until_asked_and_the_global_provider_is_the_default():
    program = """
import sys
from stepframe import Agent
from stepframe.provider_tools import WebSearch
from stepframe.testing import ScriptedModel
agent = Agent(model=ScriptedModel("One.", "Two."))
agent.run("Go")
assert "opentelemetry" not in sys.modules
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from stepframe import tracing
tracing.enable()
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
trace.set_tracer_provider(provider)
agent.run("Again")
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.count('"name": "invoke_agent Agent"') == 1


def test_bad_arguments():
    with pytest.raises(TypeError, match="TracerProvider"):
        tracing.enable(True)
    with pytest.raises(TypeError, match="True or False"):
        tracing.enable(content="false")


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    monkeypatch.delitem(sys.modules, "stepframe.tracing")
    with pytest.raises(ImportError, match=r'pip install "\.\[tracing\]"'):
        import stepframe.tracing  # noqa: F401


@pytest.mark.parametrize("content", [False, True])
def test_a_call_that_the_provider_ran_is_a_span_of_its_request(make, server, spans, content):
    tracing.enable(spans.provider, content=content)
    server.script(Reply("Found.", search=True))
    make("responses", tools=[WebSearch()]).run("Look.")
    [request], [search] = spans.named("chat"), spans.named("execute_tool web_search")
    assert search.parent.span_id == request.context.span_id
    assert search.attributes["gen_ai.tool.type"] == "extension"
    assert ("news" in spans.text()) == content
