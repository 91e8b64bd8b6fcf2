"""Each example runs as a program, through LiteLLM, against the fake provider or its recording."""

import io
import json
import re
import runpy
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import calendar_assistant
import local_model
import pytest
from calendar_assistant import NOT_RECORDED, QUESTIONS, CalendarAssistant
from calendar_tools import Calendar
from fake_provider import Call, Fail, Reply
from PIL import Image
from support.agents import HAS_ANALYSIS
from support.calendar_demo import check_calendar_run

from stepframe import Agent, ModelError

EXAMPLES = Path(__file__).parents[2] / "examples"
LIST_TODAY = Reply("Let me look.", [Call("list_events", {"day": "today"}, id="call_list")])


@pytest.fixture
def example(server, monkeypatch, capsys, tmp_path):
    """`example(name, *argv, typed="")` runs a script and returns what it printed."""
    params = server.params("openai")
    monkeypatch.setenv("STEPFRAME_MODEL", params["model"])
    monkeypatch.setenv("OPENAI_BASE_URL", params["api_base"])
    monkeypatch.setenv("OPENAI_API_KEY", params["api_key"])
    monkeypatch.chdir(tmp_path)

    def run(name, *argv, typed="", folder=EXAMPLES):
        monkeypatch.setattr(sys, "argv", [name, *map(str, argv)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        runpy.run_path(str(folder / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def exit_message(example, *argv):
    with pytest.raises(SystemExit) as stopped:
        example(*argv)
    assert "\n" not in stopped.value.code
    return stopped.value.code


def results(server):
    return [text for _, text in server.requests[-1].results]


def test_the_replay_shows_the_recorded_run_and_says_what_it_is(example, server):
    printed = example("calendar_assistant")
    # The mistakes that the docs point out: with no call, nothing is booked and an event is missed.
    assert check_calendar_run(printed) == [] and "now scheduled from 14:00 to 15:00" in printed
    assert "tomorrow?\nThe dentist is scheduled from 08:30 to 09:30 tomorrow.\n" in printed
    assert printed.startswith("This is a replay")
    assert "--local" in printed and "--model" in printed
    assert re.search(r"turn +role +content +arguments", printed)
    assert re.search(r"\d+ requests, \d+ tokens in, \d+ out, \$0.0000\n$", printed)
    assert not server.requests


def test_the_replay_answers_its_first_question_alone(example):
    printed = example("calendar_assistant", QUESTIONS[0])
    assert "08:30 to 09:30" in printed and "create_event" not in printed


@pytest.mark.parametrize("question", ["What is on tomorrow?", QUESTIONS[3]])
def test_the_replay_gives_no_answer_that_was_recorded_for_something_else(example, capsys, question):
    assert exit_message(example, "calendar_assistant", question) == NOT_RECORDED
    assert f"> {question}\ncalendar_recording.jsonl has no reply" in capsys.readouterr().out


def test_the_replay_stops_when_a_tool_gives_another_result():
    with local_model.recorded(calendar_assistant.RECORDING, renew=False) as settings:
        agent = CalendarAssistant(Calendar(events=[]), **settings)
        with pytest.raises(ModelError, match=r"no reply to this .* at messages\[3\].content"):
            agent.run(QUESTIONS[0])


def test_record_keeps_a_whole_run_and_only_a_whole_run(example, server, monkeypatch, tmp_path):
    shutil.copy(EXAMPLES / "calendar_assistant.py", tmp_path)
    url = server.params("llamacpp")["api_base"]
    monkeypatch.setattr(local_model, "serve", lambda: nullcontext(url))
    server.script(LIST_TODAY, "Four.", "Two.", "Three.", "Last.")
    live = example("calendar_assistant", "--local", "--record", folder=tmp_path)
    assert "Last." in live and "replay" not in live

    server.script("Another.", Fail(400, "Out of memory"))
    with pytest.raises(SystemExit, match="Out of memory"):
        example("calendar_assistant", "--local", "--record", folder=tmp_path)
    assert example("calendar_assistant", folder=tmp_path).endswith(live)


def test_the_local_model_and_a_named_one_get_the_same_agent(example, server, monkeypatch):
    url = server.params("llamacpp")["api_base"]
    monkeypatch.setattr(local_model, "serve", lambda gguf: nullcontext(url))
    sent = []
    for source in ["--local"], ["--model", "openai/gpt-4o"]:
        server.script(LIST_TODAY, "Yes.")
        example("calendar_assistant", "Am I busy?", *source)
        last = server.requests[-1]
        sent.append((last.system, last.texts, last.tools, results(server)))
    assert sent[0] == sent[1]


def test_the_calendar_on_a_named_model_prints_plan_citation_and_cost(example, server):
    server.script(LIST_TODAY, 'You have <src id="1">four meetings</src> today.')
    printed = example("calendar_assistant", "Am I busy?", "--model", "openai/gpt-4o")
    assert server.requests[0].model == "gpt-4o"
    assert printed.startswith("\n> Am I busy?\nLet me look.\n  call    list_events")
    assert "\nYou have four meetings today.\n" in printed
    assert '"four meetings" [9:22] from list_events (call_list)' in printed
    assert float(printed.rpartition("$")[2]) > 0


def test_a_missing_key_is_one_line(example, server, monkeypatch):
    params = server.params("anthropic")
    monkeypatch.setenv("ANTHROPIC_API_BASE", params["api_base"])
    message = exit_message(example, "calendar_assistant", "--model", params["model"])
    assert "ANTHROPIC_API_KEY" in message


def test_a_missing_extra_is_one_line(example, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert 'pip install ".[local]"' in exit_message(example, "calendar_assistant", "--local")


@pytest.mark.parametrize(
    "argv",
    [["--record"], ["--gguf", "x"], ["--local", "--record", "Hi"], [" "], ["--model", ""]],
    ids=" ".join,
)
def test_arguments_that_make_no_sense_are_usage_errors(example, argv):
    with pytest.raises(SystemExit, match="^2$"):
        example("calendar_assistant", *argv)


def test_the_chatbot_remembers_and_prints_no_control_characters(example, server):
    server.script("Hello, Ada.\x1b[2J", "You are Ada.")
    printed = example("chatbot", typed="I am Ada.\nWho am I?\n")
    assert printed == "> Hello, Ada.?[2J\n> You are Ada.\n> "
    assert [text for _, text in server.requests[1].texts][::2] == ["I am Ada.", "Who am I?"]


def test_only_the_chicago_call_sees_the_weather_flag(example, server):
    calls = [Call("weather", {"city": city}) for city in ("Oslo", "Chicago", "Tokyo")]
    server.script(Reply(calls=calls), "Tokyo is the warmest.")
    assert example("weather").endswith("Tokyo is the warmest.\n")
    assert results(server) == ["5 C", "50 F", "20 C"]


def test_the_form_offers_only_its_empty_fields(example, server):
    fills = [("name", "Mina"), ("name", "Again"), ("city", "Leeds"), ("email", "m@example.com")]
    server.script(*(Reply(calls=[Call("fill_field", {"field": f, "value": v})]) for f, v in fills))
    server.script("Done.")
    printed = example("form_filler")
    schemas = [r.body["tools"][0]["function"]["parameters"] for r in server.requests[:-1]]
    assert [schema["properties"]["field"]["enum"] for schema in schemas] == [
        ["name", "email", "city"],
        ["email", "city"],
        ["email", "city"],
        ["email"],
    ]
    assert not server.requests[-1].tools
    assert printed.split()[-6:] == ["name", "Mina", "email", "m@example.com", "city", "Leeds"]


def test_extraction_repairs_a_wrong_answer(example, server):
    def order(lamps):
        items = [
            {"name": "lamp", "quantity": lamps, "unit_price": 24.5},
            {"name": "chair", "quantity": 1, "unit_price": 180},
        ]
        return json.dumps({"customer": "Harbour Books", "due": "2024-06-14", "items": items})

    server.script(order(0), order(3))
    printed = example("extraction")
    assert "quantity" in server.requests[1].texts[-1][1]
    assert printed == "Harbour Books, due 14 June 2024\n  3 x lamp\n  1 x chair\nTotal: 253.50\n"


def test_consent_deletes_only_what_was_agreed(example, server):
    deletes = [Call("delete_note", {"name": name}) for name in ("draft-1", "draft-2")]
    server.script(Reply(calls=[Call("list_notes", {}), *deletes]), "One is gone.")
    printed = example("consent", typed="y\n\n")
    assert printed.count("[y/N]") == 2
    assert printed.endswith("Notes left: shopping, draft-2\n")
    assert "wants to keep" in results(server)[2]


def test_the_summariser_sends_each_word_once_with_the_last_summary(example, server, tmp_path):
    words = [f"w{number:04}" for number in range(2500)]
    (tmp_path / "long.txt").write_text(" ".join(words))
    server.script("Gist A.", "Gist B.", "Gist C.")
    assert example("summariser", "long.txt").endswith("Read part 3 of 3.\nGist C.\n")
    sent = [" ".join(text for _, text in request.texts) for request in server.requests]
    assert re.findall(r"w\d{4}", " ".join(sent)) == words
    assert [re.findall(r"Gist \w", text) for text in sent] == [[], ["Gist A"], ["Gist B"]]
    assert "absent.txt" in exit_message(example, "summariser", "absent.txt")


def test_each_debater_hears_the_other_as_the_user(example, server):
    server.script("Yes 1", "No 1", "Yes 2", "No 2")
    assert example("debate").split("\n")[1::2] == [
        "For: Yes 1",
        "Against: No 1",
        "For: Yes 2",
        "Against: No 2",
    ]
    last = server.requests[-1]
    assert last.system.startswith("Argue against")
    assert last.texts == [("user", "Yes 1"), ("assistant", "No 1"), ("user", "Yes 2")]


@pytest.mark.parametrize("flags", [[], ["--local"]])
@pytest.mark.skipif(not HAS_ANALYSIS, reason="needs Python 3.11")
def test_the_analyst_queries_draws_and_cites(flags, example, server, tmp_path, monkeypatch):
    query = "SELECT region, sum(revenue) AS revenue FROM sales WHERE year = 2024 GROUP BY 1"

    def draw(request):
        [handle] = re.findall(r"table_\w{8}", request.results[0][1])
        arguments = {"table": handle, "kind": "bar", "x": "region", "y": "revenue"}
        return Reply(calls=[Call("chart", arguments)])

    replies = [Reply(calls=[Call("sql", {"query": query})]), "North had the most.", draw, "Here."]
    server.respond = lambda request: r(request) if callable(r := replies.pop(0)) else r
    monkeypatch.setattr(
        local_model, "serve", lambda: nullcontext(server.params("openai")["api_base"])
    )
    printed = example("data_analyst", *flags)
    sales = runpy.run_path(str(EXAMPLES / "data_analyst.py"))["made_up_sales"]()
    north = sales.query("year == 2024 and region == 'North'")["revenue"].sum()
    assert f"North,{north}" in results(server)[0].splitlines()
    assert (server.requests[0].body["model"] == "local") == bool(flags)
    assert '"North" [0:5] from sql' in printed
    sent = [Image.open(io.BytesIO(image)).size for image in server.requests[-1].images]
    with Image.open(tmp_path / "chart.png") as saved:
        assert sent == ([] if flags else [saved.size])  # the local model refuses an image


def test_web_research_lists_the_pages_that_the_answer_cites(example, server):
    server.script(Reply("It is faster.", search=True, citations=[(6, 12, "https://a.org/new")]))
    printed = example("web_research", "What is new?")
    assert server.requests[0].tools == ["web_search"] and "ran     web_search" in printed
    assert '"faster" [6:12]' in printed and "1. A page: https://a.org/new" in printed


def test_a_chatbot_written_for_aiide_finds_its_deltas_history_and_usage(server, via):
    """Its tool flag is in test_agent.py, and its `structured_outputs` in test_output.py."""

    class Guide(Agent):
        def __init__(self):
            settings = server.params("openai", model="gpt-4o-mini-2024-07-18")
            self.setup(system_message="Name colours.", temperature=0.5, **settings)

    server.script("That is red.", "Still red.")
    agent, swatch = Guide(), Image.new("RGB", (8, 8), "red")
    via.chat(agent, user_message=swatch)
    deltas = via.chat(agent, user_message=[swatch, "And this?"], stop_words=["END"])
    texts = [(d["delta"], d["content"]) for d in deltas if d["type"] == "text"]
    assert texts == [("Still", "Still"), (" red.", "Still red.")]
    assert len(server.requests[1].images) == 2 and server.requests[1].body["stop"] == ["END"]
    assert list(agent.messages.columns[:4]) == ["role", "content", "arguments", "response"]
    assert list(agent.messages.iloc[-1, :4]) == ["assistant", "Still red.", None, None]
    assert all(agent.usage[key] > 0 for key in ("prompt_tokens", "completion_tokens", "usd"))
