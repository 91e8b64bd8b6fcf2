"""Whatever happens to a conversation, the next request is valid and no call runs twice.

For a long run, set STEPFRAME_EXAMPLES to the number of conversations.
"""

import asyncio
import os
from collections import Counter, deque
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice

import pandas as pd
from fake_provider import CLOUDS, Call, Fail, Reply
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from PIL import Image
from support.agents import ROUTES, Async, Sync, params_for

from stepframe import Agent, ModelError, tool

EXAMPLES = int(os.environ.get("STEPFRAME_EXAMPLES", 25))
MODELS = [(route, None) for route in (*ROUTES, *CLOUDS, "llamacpp")]
MODELS += [("anthropic", "anthropic/claude-haiku-4-5"), ("gemini", "gemini/gemini-2.5-flash")]
MODELS += [("bedrock", "bedrock/us.amazon.nova-pro-v1:0")]
TOOLS = ("plain", "together", "guarded", "progress", "photo", "failing", "ctrl_c")
HOOKS = ("before_step", "after_step", "before_call", "after_call")

models = st.sampled_from(MODELS)
ways = st.sampled_from(["sync", "async"])
places = st.integers(0, 40)
texts = st.sampled_from(["Some words here.", "", " \n", "Blåbær \ud83d\x00"])
messages = st.sampled_from([None, "Go on.", ["See.", Image.new("RGB", (4, 4))]])
calls = st.tuples(
    st.sampled_from([*TOOLS, "plain", "together", "no such.tool"]),
    st.sampled_from([None, None, "call00000", "functions.look:0", "x" * 70]),
    st.sampled_from([True, True, True, False]),  # whether its arguments are whole
)
faults = st.one_of(
    st.sampled_from([{"finish": "length"}, {"finish": "new_word"}, {"refusal": "I will not."}]),
    st.builds(
        lambda fault, at: {fault: at},
        st.sampled_from(["cut_after", "end_after", "error_after"]),
        st.integers(0, 8),
    ),
)
whole_replies = st.builds(
    Reply,
    texts,
    st.lists(calls, max_size=3),
    st.sampled_from(["", "Let me think."]),
    interleaved=st.booleans(),
    search=st.booleans(),
    commentary=st.sampled_from(["", "A moment."]),
)
replies = st.one_of(
    whole_replies,
    whole_replies.filter(lambda reply: reply.calls),
    st.builds(lambda reply, fault: replace(reply, **fault), whole_replies, faults),
    whole_replies.map(lambda reply: replace(reply, text="", calls=[], finish="pause_turn")),
    st.sampled_from([Fail(500, "Down"), Fail(429, "Slow down"), Fail(400, "Not today")]),
)
scripts = st.lists(replies, min_size=1, max_size=3)


class CtrlC(KeyboardInterrupt):
    """Told from a real one, which should still stop the tests."""


class HookFailed(Exception):
    pass


class Conversation(RuleBasedStateMachine):
    """Every call has a serial number as its argument, by which the tools count their runs."""

    def __init__(self, server, drivers, folder):
        super().__init__()
        server.reset()
        server.respond = self.respond
        server.mistral_refuses_user_after_tool = True
        self.server, self.drivers, self.folder = server, drivers, folder
        self.script, self.serials = deque(), count()
        self.runs, self.forbidden, self.approved = Counter(), set(), set()
        self.guarded_runs, self.copies, self.held, self.saved = set(), [], None, None
        self.offered, self.requests, self.stop_turn = TOOLS, 0, None
        self.tools, self.failing_hook = self.make_tools(), None

    def make_tools(self):
        def plain(serial: int):
            self.runs[serial] += 1
            return {"serial": serial, "$ref": "#/a"}

        @tool(parallel=True)
        async def together(serial: int):
            plain(serial)
            await asyncio.sleep(0)

        @tool(needs_approval=True)
        def guarded(serial: int):
            self.guarded_runs.add(serial)
            return plain(serial)

        def progress(serial: int):
            plain(serial)
            yield "half way"
            return pd.DataFrame({"serial": [serial]})

        def photo(serial: int):
            plain(serial)
            return Image.new("RGB", (4, 4))

        def failing(serial: int):
            raise RuntimeError(plain(serial))

        def ctrl_c(serial: int):
            plain(serial)
            if self.stop_turn:
                self.stop_turn()
            return ""

        functions = (plain, together, guarded, progress, photo, failing, ctrl_c)
        return dict(zip(TOOLS, functions, strict=True))

    def respond(self, request):
        reply = self.script.popleft() if self.script else Reply("Done.", reasoning="Enough.")
        if isinstance(reply, Fail):
            return reply
        numbered = []
        for name, call_id, whole in reply.calls:
            serial = next(self.serials)
            if not whole or reply.finish in ("length", "new_word"):
                self.forbidden.add(serial)
            numbered.append(Call(name, f'{{"serial": {serial}' + "}" * whole, call_id))
        return replace(reply, calls=numbered)

    def hook(self, name, *arguments):
        if name == self.failing_hook:
            raise HookFailed

    def new_agent(self, model, fallback=None):
        return Agent(
            "Be brief.",
            tools=list(self.tools.values()),
            retries=1,
            **{name: partial(self.hook, name) for name in HOOKS},
            fallback_models=[params_for(self.server, *fallback)] if fallback else [],
            **params_for(self.server, *model),
        )

    def begin(self, message, script):
        """A turn's arguments. An open decision forbids a message; an open call needs its tool."""
        self.script, pending = deque(script), self.agent.pending
        message = None if pending and self.undecided() else message
        names = {*self.offered, *(call.name for call in pending if not message)}
        tools = [function for name, function in self.tools.items() if name in names]
        return {"user_message": message, "tools": tools}

    def undecided(self):
        frame = self.agent.messages
        ids = {content["id"] for content in frame.content[frame.status == "needs_approval"]}
        return [call for call in self.agent.pending if call.tool_call_id in ids]

    @initialize(model=models, fallback=st.none() | models, script=scripts, way=ways)
    def start(self, model, fallback, script, way):
        self.agent = self.new_agent(model, fallback)
        self.chat("Hello.", script, way)

    @rule(message=messages, script=scripts, way=ways, execute=st.booleans())
    def chat(self, message, script, way, execute=True):
        with suppress(ModelError):
            arguments = self.begin(message, script)
            deltas = self.drivers[way].chat(self.agent, **arguments, execute_tools=execute)
            assert deltas[-1]["type"] == "done"

    @rule(message=messages, script=scripts, way=ways, hook=st.sampled_from(HOOKS))
    def fail_in_a_hook(self, message, script, way, hook):
        self.failing_hook = hook
        with suppress(HookFailed):
            self.chat(message, script, way)
        self.failing_hook = None

    @rule(message=messages, script=scripts, way=ways, seen=st.integers(1, 10))
    def break_at_a_delta(self, message, script, way, seen):
        with suppress(ModelError):
            deltas = self.drivers[way].iterate(self.agent, **self.begin(message, script))
            list(islice(deltas, seen))
            self.suspended = deltas if seen % 2 else None  # a reference keeps it from closing

    @rule(message=messages, script=scripts)
    def press_ctrl_c_in_a_tool(self, message, script):
        def press():
            raise CtrlC

        self.stop_turn = press
        with suppress(ModelError, CtrlC):
            list(self.agent.chat(**self.begin(message, script)))
        self.stop_turn = None

    @rule(message=messages, script=scripts, seen=st.integers(1, 10))
    def cancel_at_a_delta_or_in_a_tool(self, message, script, seen):
        async def consume():
            numbers = count(1)
            async for _ in self.agent.achat(**self.begin(message, script)):
                if next(numbers) == seen:
                    task.cancel()

        loop = self.drivers["async"].loop
        task = loop.create_task(consume())
        self.stop_turn = lambda: loop.call_soon_threadsafe(task.cancel)
        with suppress(ModelError, asyncio.CancelledError):
            loop.run_until_complete(task)
        self.stop_turn = None

    @rule(way=ways)
    def execute_by_hand(self, way):
        self.drivers[way].execute(self.agent)

    @rule(before=calls, after=calls, way=ways, approve=st.sampled_from([True, True, False, None]))
    def pause_for_approval(self, before, after, way, approve):
        self.offered = {*self.offered, "guarded"}
        self.chat("Ask first.", [Reply(calls=[before, ("guarded", None, True), after])], way)
        if approve is not None:
            self.decide(approve)

    @rule(script=scripts, way=ways)
    def carry_on(self, script, way):
        self.chat(None, script, way)

    @rule(approve=st.booleans())
    def decide(self, approve):
        for call in self.undecided():
            if approve:
                self.agent.approve(call)
                self.approved.add(call.arguments["serial"])
            else:
                self.agent.reject(call, "Not now.")

    @rule(at=places, length=st.integers(1, 3))
    def drop_rows(self, at, length):
        frame = self.agent.messages
        at %= len(frame) or 1
        self.agent.messages = frame.drop(frame.index[at : at + length])

    @rule(at=places, text=texts)
    def edit_a_cell(self, at, text):
        frame = self.agent.messages
        if len(frame):
            label = frame.index[at % len(frame)]
            frame.loc[label, "response" if frame.role[label] == "tool" else "content"] = text

    @rule()
    def mark_every_call_pending(self):
        frame = self.agent.messages
        frame.loc[(frame.role == "tool") & (frame.status != "needs_approval"), "status"] = "pending"

    @rule(how=st.sampled_from(["reverse", "repeat", "four columns", "export"]))
    def reshape(self, how):
        frame = self.agent.messages
        self.agent.messages = {
            "reverse": lambda: frame.iloc[::-1].reset_index(drop=True),
            "repeat": lambda: pd.concat([frame, frame.tail(3)], ignore_index=True),
            "four columns": lambda: frame[["role", "content", "arguments", "response"]],
            "export": self.agent.to_openai,
        }[how]()

    @rule(hold=st.booleans())
    def keep_a_copy(self, hold):
        self.copies.append(self.agent.messages.copy())
        self.held = self.agent.messages if hold else None

    @rule(at=places)
    def assign_an_older_copy(self, at):
        if self.copies:
            self.agent.messages = self.copies[at % len(self.copies)]

    @rule(load=st.booleans())
    def save(self, load):
        self.saved = self.folder / "saved"
        self.agent.save(self.saved)
        if load:
            self.load_the_last_file()

    @rule()
    def load_the_last_file(self):
        if self.saved:
            self.agent.load(self.saved)
            self.requests = 0

    @rule(offered=st.lists(st.sampled_from(TOOLS), unique=True))
    def change_tools(self, offered):
        self.offered = offered

    @rule(model=models, fallback=st.none() | models, by_file=st.booleans())
    def switch_provider(self, model, fallback, by_file):
        old, self.agent = self.agent, self.new_agent(model, fallback)
        self.saved = None  # a new agent cannot know what ran after that file was written
        if by_file:
            old.save(self.folder / "moved")
            self.agent.load(self.folder / "moved")
            assert self.agent.usage == old.usage
        else:
            self.agent.messages, self.requests = old.messages, 0

    @invariant()
    def every_request_was_valid(self):
        assert not self.server.refused

    @invariant()
    def calls_ran_at_most_once_and_only_when_allowed(self):
        assert set(self.runs.values()) <= {1}
        assert not self.forbidden & self.runs.keys()
        assert self.guarded_runs <= self.approved

    @invariant()
    def usage_never_shrinks(self):
        before, self.requests = self.requests, self.agent.usage["requests"]
        assert self.requests >= before

    @rule(way=ways)
    def the_conversation_can_go_on(self, way):
        self.decide(approve=False)
        earlier = len(self.server.requests)  # a cancelled request may still be on its way
        assert self.drivers[way].run(self.agent, **self.begin("Well?", [])).text == "Done."
        assert any(sent.texts[-1][1].endswith("Well?") for sent in self.server.requests[earlier:])


def test_any_conversation_stays_valid_and_runs_no_call_twice(server, tmp_path, no_backoff):
    drivers = {"sync": Sync(), "async": Async()}
    try:
        run_state_machine_as_test(
            lambda: Conversation(server, drivers, tmp_path),
            settings=settings(
                max_examples=EXAMPLES,
                stateful_step_count=25,
                suppress_health_check=list(HealthCheck),
                report_multiple_bugs=False,
            ),
        )
    finally:
        drivers["async"].close()
    assert server.requests


def test_a_call_with_no_tools_on_offer_keeps_claudes_thinking_valid(server, make, via):
    """Once a history has calls, LiteLLM adds a tool of its own, which changes the prefix."""
    server.script(Reply(calls=[Call("made_up", {})], reasoning="Try it."), "Sorry.")
    assert via.run(make("anthropic"), "Go.").text == "Sorry."
