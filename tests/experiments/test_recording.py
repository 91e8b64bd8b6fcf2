"""What a recording replays, and what it takes for a new request."""

import itertools
import json
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pandas as pd
import pytest
from fake_provider import Call, Reply
from PIL import Image
from support.agents import ROUTES, params_for
from support.batches import DOLLAR_A_TOKEN, Clerk, batch, names
from support.experiments import dice_agent

from stepframe import Agent, ModelError, OutputError, ToolCall, run_batch
from stepframe.experiments import Recording
from stepframe.testing import ScriptedModel


@pytest.fixture
def path(tmp_path):
    return tmp_path / "replies" / "recording.jsonl"


def sales() -> pd.DataFrame:
    """All sales."""
    return pd.DataFrame({"usd": [1200, 3400]})


def total(table: pd.DataFrame) -> int:
    """Sum a table."""
    return int(table["usd"].sum())


def without_cost(deltas):
    return [{k: v for k, v in delta.items() if k != "usage"} for delta in deltas]


def counting():
    numbers = itertools.count()
    return Clerk(lambda text: f"{text} {next(numbers)}")


@pytest.mark.parametrize("route", ROUTES)
def test_a_replay_behaves_as_the_run_did_and_recording_changes_nothing(route, server, via, path):
    def respond(request):
        if request.results:
            return Reply("Sales were 1200 and 3400.")
        return Reply("Let me look.", reasoning="I need the sales.", calls=[Call("sales", {})])

    server.respond, params = respond, params_for(server, route)
    model, setup = params.pop("model"), {"tools": [sales], "citations": True}
    plain = Agent(model=model, **setup, **params)
    plain.run("Sales?")
    live = Agent(model=Recording(path, model), **setup, **params)
    deltas = via.chat(live, "Sales?")
    assert server.requests[2].body == server.requests[0].body
    assert live.usage["usd"] == pytest.approx(plain.usage["usd"], rel=0.1) and live.usage["usd"]

    replay = Agent(model=Recording(path), max_usd=1e-9, **setup)
    assert without_cost(via.chat(replay, "Sales?")) == without_cost(deltas)
    assert {"reasoning", "tool_response", "citation"} <= {delta["type"] for delta in deltas}
    columns = ["role", "content", "model", "prompt_tokens", "citations", "provider_data"]
    assert replay.messages[columns].equals(live.messages[columns])
    assert replay.usage == live.usage | {"usd": 0} and len(server.requests) == 4
    key = server.params("openai" if route == "direct" else route)["api_key"]
    assert key not in path.read_text() and "127.0.0.1" not in path.read_text()


def test_a_replay_imports_no_litellm(server, path):
    server.respond, params = lambda request: "Hello.", server.params("anthropic")
    Agent(**params | {"model": Recording(path, params["model"])}).run("Hi")
    code = (
        "import sys; from stepframe import Agent; from stepframe.experiments import Recording\n"
        "print(Agent(model=Recording(sys.argv[1])).run('Hi').text, 'litellm' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, path], text=True) == "Hello. False\n"
    )


@pytest.mark.parametrize("prices", [None, DOLLAR_A_TOKEN])
def test_a_replay_is_free_under_any_prices_and_needs_none(path, prices):
    Agent(model=Recording(path, ScriptedModel("Hello."))).run("Hi")
    agent = Agent(model=Recording(path), prices=prices, max_usd=1)
    assert agent.run("Hi").usage["usd"] == 0 == agent.messages.usd.sum()


def test_ids_that_we_make_up_and_so_handles_come_out_the_same(path):
    def add_up(request):
        handle = request["messages"][-1]["content"].split()[1].rstrip(":")
        return ToolCall("total", {"table": handle})

    def run(model):
        agent = Agent(model=Recording(path, model), tools=[sales, total])
        example = {"function": {"name": "sales", "arguments": "{}"}}  # it has no id either
        agent.messages = [{"role": "assistant", "tool_calls": [example]}]
        agent.run("Total?")
        return agent.messages

    live = run(ScriptedModel([ToolCall("sales", {})] * 2, add_up, "4600"))
    replay = run(None)
    assert replay.content.tolist() == live.content.tolist()
    assert replay.response.iloc[-2] == 4600


def red(shade):
    return ["Look", Image.new("RGB", (300, 300), (shade, 0, 0))]


@pytest.mark.parametrize(
    ("setup", "turn", "place"),
    [
        ({"system_message": "Be very brief."}, {}, r"messages\[0\].content"),
        ({}, {"user_message": red(1)}, r"messages\[1\].content\[1\].image_url.url"),
        ({"tools": [sales, total]}, {}, r"tools\[1\]"),
        ({"temperature": 0.5}, {}, "temperature"),
        ({"extra_headers": {"anthropic-beta": "long"}}, {}, "extra_headers"),
        ({}, {"json_mode": dict[str, int]}, "response_format"),
    ],
)
def test_a_miss_names_the_first_place_that_differs(path, setup, turn, place):
    same = {"system_message": "Be brief.", "tools": [sales]}
    Agent(model=Recording(path, ScriptedModel("Red.")), **same).run(red(255))
    with pytest.raises(ModelError, match=f"nearest recorded request at {place}:\n"):
        Agent(model=Recording(path), **same | setup).run(**{"user_message": red(255)} | turn)


def test_a_miss_quotes_the_nearest_request_where_it_differs(path):
    questions = [f"{'Think hard. ' * 50}What is the capital of {x}?" for x in ("Peru", "old Chad")]
    for question in [questions[0], questions[1], "Hi"]:
        Agent(model=Recording(path, Clerk())).run(question)
    with pytest.raises(ModelError, match=r"recorded: \.\.\..*old Chad.*\n +now: .*new Chad"):
        Agent(model=Recording(path)).run(questions[1].replace("old", "new"))


def test_keys_and_addresses_are_no_part_of_a_request_or_of_the_file(path):
    key, other = "a-key-of-no-known-form", "a-gateway-pass"
    secret = {"api_key": key, "api_base": "http://127.0.0.1:1", "timeout": 5}
    secret |= {"vertex_credentials": {"private": key}, "aws_region_name": "eu-west-1"}
    headers = {"X-Route": other}
    model = Recording(path, ScriptedModel(f"You said {key}."))
    authorised = headers | {"Authorization": f"Bearer {key}"}
    Agent(model=model, extra_headers=authorised, **secret).run(f"Is {key} good?")
    assert not [word for word in (key, other, "127.0", "eu-west") if word in path.read_text()]
    replay = Agent(model=Recording(path), extra_headers=headers)
    assert replay.run(f"Is {key} good?").text == "You said [hidden]."


def test_a_file_with_several_models_needs_one_named(path):
    for name in ("small", "large"):
        Agent(model=Recording(path, Clerk(lambda _, name=name: name, name=name))).run("Who?")
    with pytest.raises(ValueError, match="small.*large"):
        Recording(path)
    idle = Clerk(name="large")
    assert Agent(model=Recording(path, idle)).run("Who?").text == "large" and not idle.asked


def test_the_same_request_three_times_keeps_three_replies(path, via):
    def thrice(recording):
        return [via.run(Agent(model=recording), "Roll").text for _ in range(3)]

    clerk, replies = counting(), ["Roll 0", "Roll 1", "Roll 2"]
    assert thrice(Recording(path, clerk)) == thrice(Recording(path, clerk)) == replies
    assert thrice(replay := Recording(path)) == replies and len(clerk.asked) == 3
    with pytest.raises(ModelError, match="more often"):
        Agent(model=replay).run("Roll")


@pytest.mark.parametrize("concurrency", [1, 8])
def test_equal_rows_that_each_build_a_recording_keep_their_own_replies(path, via, concurrency):
    def run(model, inputs):
        def make_agent():
            return Agent(model=Recording(path, model))

        return batch(via, make_agent, inputs, concurrency=concurrency).text.tolist()

    clerk, inputs = counting(), ["a", "b", "a", "a"]
    live = run(clerk, inputs)
    assert len(set(live)) == 4 and run(None, inputs) == live
    longer = run(clerk, ["b", "a", "a", "a", "a"])
    assert longer == [live[1], live[0], live[2], live[3], "a 4"]
    assert Agent(model=Recording(path)).run("b").text == live[1]


def test_processes_share_a_file_and_each_row_gets_its_reply_back(path):
    inputs = ["same"] * 20 + names(20)
    with ProcessPoolExecutor(2) as pool:
        live = run_batch(partial(dice_agent, path), inputs, executor=pool, progress=False)
    replay = run_batch(lambda: Agent(model=Recording(path)), inputs, progress=False)
    assert replay.text.tolist() == live.text.tolist() and live.text.nunique() == 40


class Chunks:
    name = "chunks"

    def __init__(self, *replies):
        self.replies = iter(replies)

    def stream(self, request):
        for chunk in next(self.replies):
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk


def chunk(text, finish=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish}]}


@pytest.mark.parametrize(
    "bad",
    [
        [chunk("Bad"), ModelError("down", status=500)],
        [chunk("Bad")],
        [chunk("Bad", "length")],
        [chunk("Bad", "error")],
        [chunk("Bad", "stop"), {"error": {"message": "lost", "code": 500}}],
        [chunk("", "stop")],
    ],
)
def test_a_failed_or_cut_reply_is_not_kept(path, via, bad):
    model = Recording(path, Chunks(bad, [chunk("Good", "stop")]))
    with pytest.raises((ModelError, OutputError)):
        via.run(Agent(model=model, retries=0), "Hi")
    assert path.read_text() == ""
    assert via.run(Agent(model=model), "Hi").text == "Good"
    assert via.run(Agent(model=Recording(path)), "Hi").text == "Good"


def test_a_reply_that_the_reader_left_is_neither_kept_nor_used_up(path):
    for model in (ScriptedModel("One two three.", "Four five."), None):
        recording = Recording(path, model)
        deltas = Agent(model=recording).chat("Count")
        next(deltas)
        deltas.close()
        assert Agent(model=recording).run("Count").text == "Four five."


def test_a_pair_that_a_chunk_split_is_replayed_whole(path):
    model = Chunks([chunk("a\ud83d"), chunk("\ude00b"), chunk("c", "stop")])
    assert Agent(model=Recording(path, model)).run("Hi").text == "a😀bc"
    assert Agent(model=Recording(path)).run("Hi").text == "a😀bc"


def test_a_stored_profile_may_have_more_or_fewer_fields(path):
    Agent(model=Recording(path, ScriptedModel("Hello."))).run("Hi")
    first, second = map(json.loads, path.read_text().splitlines())
    del first["profile"]["sees_images"]
    first["profile"]["reads_minds"] = True
    path.write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")
    assert Agent(model=Recording(path)).run("Hi").text == "Hello."
