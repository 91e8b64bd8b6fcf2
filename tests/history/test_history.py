"""`agent.messages` as a live DataFrame, and OpenAI-style import and export."""

import gc
import json

import pandas as pd
import pytest
from fake_provider import Call, Reply
from support.agents import ROUTES, params_for

from stepframe import Agent, HistoryError, ToolCall
from stepframe.testing import ScriptedModel

FOUR = ["role", "content", "arguments", "response"]


class Travel(Agent):
    """Its first turn is: 0 system, 1 user, 2 plan, 3 and 4 calls, 5 answer."""

    def __init__(self, **setup):
        self.ran = []
        calls = [ToolCall("weather", {"city": city}, f"id_{city}") for city in ("Oslo", "Lima")]
        self.model = ScriptedModel(
            ["Looking.", *calls], "Lima.", *[f"Answer {n}" for n in range(4)]
        )
        self.setup("Be brief.", self.model, tools=[self.weather], **setup)

    def weather(self, city: str):
        self.ran.append(city)
        self.result = {"city": city, "hours": [{"celsius": 18}]}
        return self.result

    @property
    def sent(self):
        return self.model.requests[-1]["messages"]

    def said(self, role):
        return [message["content"] for message in self.sent if message["role"] == role]


@pytest.fixture
def agent(via):
    travel = Travel()
    via.run(travel, "Where is it warm?")
    return travel


def openai_call(call_id, name="weather", arguments='{"city": "Oslo"}'):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def test_the_columns(agent):
    frame = agent.messages
    assert type(frame) is pd.DataFrame
    assert list(frame.columns[:4]) == FOUR
    further = "tool turn step status model prompt_tokens completion_tokens usd seconds"
    assert list(frame.columns[4:]) == [*further.split(), "citations", "provider_data", "tool_usd"]
    assert frame[FOUR].values.tolist() == [
        ["system", "Be brief.", None, None],
        ["user", "Where is it warm?", None, None],
        ["assistant", "Looking.", None, None],
        *(
            ["tool", {"name": "weather", "id": f"id_{c}"}, {"city": c}, agent.result | {"city": c}]
            for c in ("Oslo", "Lima")
        ),
        ["assistant", "Lima.", None, None],
    ]
    assert list(frame["tool"].dropna()) == ["weather"] * 2
    assert list(frame["step"][2:] - frame["step"][2]) == [0, 0, 0, 1]
    assert frame["turn"][1:].nunique() == 1
    assert list(frame["status"][2:]) == ["ok"] * 4
    assert frame.loc[5, "model"] == "scripted"
    assert frame.groupby("tool")["seconds"].count()["weather"] == 2


def test_a_response_is_a_snapshot(agent, via):
    agent.result["hours"][0]["celsius"] = -40
    via.run(agent, "Sure?")
    assert "-40" not in str(agent.sent)
    assert agent.messages.loc[4, "response"]["hours"] == [{"celsius": 18}]


def test_an_edit_through_the_property_is_sent(agent, via):
    agent.messages.loc[0, "content"] = "Be poetic."
    agent.messages.at[3, "response"] = {"storm": True}
    agent.messages.iloc[5, 1] = "Oslo."
    gc.collect(0)
    via.run(agent, "Sure?")
    assert agent.said("system") == ["Be poetic."]
    assert json.loads(agent.said("tool")[0]) == {"storm": True}
    assert agent.said("assistant")[-1] == "Oslo."


@pytest.mark.parametrize("held", [False, True])
def test_an_edit_inside_a_cell_is_sent(agent, via, held):
    frame = agent.messages if held else None
    for celsius in (-1, -2):
        (frame if held else agent.messages).loc[3, "response"]["hours"][0]["celsius"] = celsius
        (frame if held else agent.messages).loc[3, "arguments"]["city"] = f"Bergen{celsius}"
        via.run(agent, "Sure?")
        assert json.loads(agent.said("tool")[0])["hours"] == [{"celsius": celsius}]
        assert f"Bergen{celsius}" in agent.sent[2]["tool_calls"][0]["function"]["arguments"]


def test_an_equal_value_of_another_type_is_an_edit(agent, via):
    frame = agent.messages
    for value, text in ((1, "1"), (True, "true"), (None, "null"), ("", "")):
        frame.at[3, "response"] = value
        via.run(agent, "Sure?")
        assert agent.said("tool")[0] == text or (not text and agent.said("tool")[0] != "null")


def test_a_reference_taken_at_the_start_grows_and_stays_the_truth(via):
    agent = Travel()
    frame = agent.messages
    via.run(agent, "Where?")
    assert frame is agent.messages and len(frame) == 6
    frame.loc[1, "content"] = "Edited"
    via.run(agent, "Sure?")
    assert agent.said("user") == ["Edited", "Sure?"]
    assert list(frame.index) == list(range(8))
    assert frame.loc[7, "arguments"] is None
    fresh = Travel()
    via.run(fresh, "Where?")
    assert frame.dtypes.to_dict() == fresh.messages.dtypes.to_dict()


def test_an_empty_frame_can_be_held(via):
    agent = Agent(model=ScriptedModel("Hello"))
    frame = agent.messages
    via.run(agent, "Hi")
    assert frame[FOUR].values.tolist() == [
        ["user", "Hi", None, None],
        ["assistant", "Hello", None, None],
    ]


def test_an_edit_survives_dropping_the_reference(agent, via):
    frame = agent.messages
    via.run(agent, "Sure?")
    frame.loc[0, "content"] = "Edited late"
    del frame
    via.run(agent, "Really?")
    assert agent.said("system") == ["Edited late"]


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("when", ["text", "tool_call", "tool_response"])
def test_an_edit_in_the_middle_of_a_turn_is_sent(via, when, held):
    agent = Travel()
    frame = agent.messages if held else None
    for delta in via.iterate(agent, "Where?"):
        if delta["type"] == when:
            (frame if held else agent.messages).loc[0, "content"] = "Edited"
    assert agent.said("system") == ["Edited"]
    assert list(agent.messages["status"][2:]) == ["ok"] * 4
    assert agent.ran == ["Oslo", "Lima"]


def test_a_result_edited_at_its_delta_is_sent(via):
    agent = Travel()
    frame = agent.messages
    for delta in via.iterate(agent, "Where?"):
        if delta["type"] == "tool_response":
            frame.at[frame.index[frame["status"] == "ok"][-1], "response"] = "redacted"
    assert agent.said("tool") == ["redacted"] * 2


def test_a_tool_may_edit_and_assign_the_history(via):
    class Forgetful(Travel):
        def weather(self, city: str):
            self.messages = self.messages[self.messages["role"] != "system"]
            return super().weather(city)

    agent = Forgetful()
    via.run(agent, "Where?")
    assert (agent.said("system"), agent.ran) == ([], ["Oslo", "Lima"])
    assert [json.loads(text)["city"] for text in agent.said("tool")] == ["Oslo", "Lima"]


def test_dropping_an_announced_call_keeps_it_from_running(via):
    agent = Travel()
    for delta in via.iterate(agent, "Where?"):
        if delta["type"] == "tool_call" and "Oslo" in delta["arguments"]:
            agent.messages = agent.messages.drop(index=3)
    assert (agent.ran, len(agent.said("tool"))) == (["Lima"], 1)


@pytest.mark.parametrize("how", ["dict", "columns", "concat", "concat with repeated labels"])
def test_rows_added_with_the_first_columns_alone(agent, via, how):
    frame, row = agent.messages, {"role": "user", "content": "I am vegan"}
    if how == "dict":
        frame.loc[len(frame)] = row
    elif how == "columns":
        frame.loc[len(frame), ["role", "content"]] = ["user", "I am vegan"]
    else:
        agent.messages = pd.concat([frame, pd.DataFrame([row])], ignore_index=how == "concat")
    frame = agent.messages
    via.run(agent, "Dinner?")
    assert "I am vegan" in str(agent.said("user"))
    assert list(frame["content"][-3:]) == ["I am vegan", "Dinner?", "Answer 0"]
    assert frame["prompt_tokens"].sum() == agent.usage["prompt_tokens"]


def test_an_added_question_is_an_unfinished_turn(agent, via):
    agent.messages.loc[6] = {"role": "user", "content": "And tomorrow?"}
    assert via.run(agent).text == "Answer 0"


def test_dropping_the_answer_asks_again(agent, via):
    agent.messages = agent.messages.iloc[:-1]
    assert (via.run(agent).text, agent.ran) == ("Answer 0", ["Oslo", "Lima"])


@pytest.mark.parametrize("how", ["held", "dropped", "assigned"])
def test_own_columns_are_kept_and_not_sent(agent, via, how):
    if how == "assigned":
        agent.messages = agent.messages.assign(rating="private", n=range(6))
    else:
        agent.messages["rating"], agent.messages["n"] = "private", range(6)
    frame = agent.messages if how == "held" else None
    via.run(agent, "Sure?")
    via.run(agent, "Really?")
    frame = agent.messages if frame is None else frame
    assert list(frame["rating"].fillna("-")) == ["private"] * 6 + ["-"] * 4
    assert list(frame["n"].dropna()) == list(range(6))
    assert "private" not in str(agent.sent)


@pytest.mark.filterwarnings("ignore:.*inplace")
def test_rows_dropped_in_place_leave_gaps_that_new_rows_do_not_overwrite(agent, via):
    frame = agent.messages
    frame.drop(index=[2, 3], inplace=True)
    via.run(agent, "Sure?")
    assert list(frame["role"]) == ["system", "user", "tool", "assistant", "user", "assistant"]
    assert frame.index.is_unique and len(agent.said("tool")) == 1


def test_a_held_frame_with_an_index_of_its_own(agent, via):
    frame = agent.messages
    frame.index = list("abcdef")
    via.run(agent, "Sure?")
    assert list(frame["content"].iloc[-3:]) == ["Lima.", "Sure?", "Answer 0"]


def test_assignment_copies(agent, via):
    mine = agent.messages.copy()
    agent.messages = mine
    mine.loc[0, "content"] = "Not sent"
    mine.loc[3, "response"]["city"] = "Not sent"
    via.run(agent, "Sure?")
    assert "Not sent" not in str(agent.sent) and len(mine) == 6


def test_one_agents_history_given_to_another_is_not_shared(agent, via):
    other = Agent(model=ScriptedModel("Other"))
    other.messages = agent.messages
    other.messages.loc[3, "response"]["city"] = "Elsewhere"
    via.run(other, "Hi")
    assert len(agent.messages) == 6 and agent.messages.loc[3, "response"]["city"] == "Oslo"


def blanked(frame):
    return frame.assign(content=frame["content"].where(frame["role"] == "tool", " "))


RESHAPES = {
    "no tools": lambda f: f[f["role"] != "tool"],
    "no users": lambda f: f[f["role"] != "user"],
    "only tools": lambda f: f[f["role"] == "tool"],
    "first call gone": lambda f: f.drop(index=3),
    "tail": lambda f: f.tail(2),
    "empty": lambda f: f.iloc[:0],
    "reversed": lambda f: f.iloc[::-1],
    "sorted": lambda f: f.sort_values("role"),
    "doubled": lambda f: pd.concat([f, f]),
    "four columns": lambda f: f[FOUR],
    "blank": blanked,
    "converted": lambda f: f.convert_dtypes().astype({"role": "category"}),
    "through json": lambda f: pd.DataFrame(json.loads(f.to_json(orient="records"))),
}


@pytest.mark.parametrize("route", ROUTES)
def test_any_reshaped_history_is_valid_for_the_provider(server, make, route):
    ran = []

    def weather(city: str):
        ran.append(city)
        return {"city": city}

    calls = [Call("weather", {"city": city}) for city in ("Oslo", "Lima")]
    server.script(
        Reply("Looking.", calls, reasoning="Two cities"), Reply("Lima.", reasoning="Warm")
    )
    server.respond = lambda request: "Fine"
    agent = make(route, system_message="Be brief.", tools=[weather])
    agent.run("Where?")
    whole = agent.messages.copy()
    for name, reshape in RESHAPES.items():
        agent.messages = frame = reshape(whole)
        assert agent.run("Sure?").text == "Fine", name
        assert len(server.requests[-1].results) == (frame["role"] == "tool").sum(), name
    assert ran == ["Oslo", "Lima"]


def test_a_conversation_moves_from_provider_to_provider(server, via):
    def weather(city: str):
        return "Sunny"

    history = []
    for route in ROUTES:
        server.script(Reply("Look.", [Call("weather", {"city": route})], reasoning="Hm"), "Sunny.")
        agent = Agent(tools=[weather], **params_for(server, route))
        agent.messages = history
        via.run(agent, "Weather?")
        history = agent.messages
    assert [arguments["city"] for *_, arguments in server.requests[-1].calls] == list(ROUTES)


@pytest.mark.parametrize("how", ["older copy", "status edit", "duplicate row", "older export"])
def test_no_edit_reruns_a_call(via, how):
    agent = Travel()
    via.run(agent, "Where?", execute_tools=False)
    older, exported = agent.messages.copy(), agent.to_openai()
    via.execute(agent)
    if how == "status edit":
        agent.messages.loc[3:4, "status"] = "pending"
    elif how == "duplicate row":
        agent.messages = pd.concat([agent.messages, older.tail(2)])
    else:
        agent.messages = older if how == "older copy" else exported
    assert agent.pending == []
    via.run(agent)
    assert agent.ran == ["Oslo", "Lima"]


def test_pending_calls_survive_an_unrelated_edit_and_run_once(via):
    agent = Travel()
    via.run(agent, "Where?", execute_tools=False)
    agent.messages = pd.concat([agent.messages.iloc[1:], agent.messages.tail(1)])
    via.run(agent)
    assert agent.ran == ["Oslo", "Lima"]


def test_a_pending_calls_edited_arguments_are_validated_and_used(via):
    agent = Travel()
    via.run(agent, "Where?", execute_tools=False)
    agent.messages.at[3, "arguments"] = {"city": "Bergen"}
    agent.messages.at[4, "arguments"] = {"city": 4}
    assert [result.status for result in via.execute(agent)] == ["ok", "error"]
    assert agent.ran == ["Bergen"]


def test_a_frame_of_four_columns_written_by_hand(server, make, via):
    agent = make("anthropic")
    rows = [
        ("user", "Oslo?", None, None),
        ("tool", {"name": "weather", "id": "a b/c"}, {"city": "Oslo"}, {"celsius": 18}),
        ("assistant", "Mild.", None, None),
    ]
    agent.messages = pd.DataFrame(rows, columns=FOUR)
    server.script("Yes")
    via.run(agent, "Sure?")
    assert json.loads(server.requests[0].results[0][1]) == {"celsius": 18}
    assert agent.messages.loc[1, "tool"] == "weather"


def test_export_and_import_round_trip(agent):
    exported = json.loads(json.dumps(agent.to_openai()))
    assert exported == [*agent.sent, {"role": "assistant", "content": "Lima."}]
    other = Agent("Replaced", ScriptedModel())
    other.messages = exported
    assert other.to_openai() == exported
    assert list(other.messages["role"]) == list(agent.messages["role"])
    other.to_openai()[0]["content"] = exported[0]["content"] = "Changed"
    assert other.messages.loc[0, "content"] == "Be brief."


def test_imported_steps_stay_apart():
    messages = [{"role": "user", "content": "Go"}]
    for call_id in "ab":
        call = openai_call(call_id, arguments='{"city":"Oslo"}')
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": call_id})
    agent = Agent(model=ScriptedModel())
    agent.messages = messages
    assert agent.to_openai() == messages


def test_an_imported_call_with_no_result_is_interrupted(via):
    agent = Travel()
    calls = [openai_call("a"), openai_call("b", arguments="{broken")]
    agent.messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Oslo?"}]},
        {"role": "assistant", "content": None, "tool_calls": calls, "refusal": None},
        {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "Bad JSON"}]},
    ]
    assert list(agent.messages.query("role == 'tool'")["status"]) == ["interrupted", "ok"]
    via.run(agent, execute_tools=False)
    assert agent.ran == []
    assert "may have" in agent.said("tool")[0] and agent.said("tool")[1] == "Bad JSON"


@pytest.mark.parametrize(
    ("spoil", "names"),
    [
        (lambda f: f.assign(role=["system", "human", *f["role"][2:]]), "human.*user"),
        (lambda f: f.drop(columns="role"), "role"),
        (lambda f: f.drop(columns="response"), "response"),
        (lambda f: f.assign(content="text"), "name"),
        (lambda f: f.assign(content=[*f["content"][:5], 42]), "content"),
        (lambda f: f.assign(status="finished"), "finished"),
        (lambda f: pd.concat([f, f[["role"]]], axis=1), "role"),
        (lambda f: [{"role": "robot", "content": "Hi"}], "robot"),
        (lambda f: [{"content": "Hi"}], "role"),
        (lambda f: [{"role": "tool", "tool_call_id": "ghost", "content": "1"}], "ghost"),
        (lambda f: [{"role": "user", "content": [{"text": "Hi"}]}], "part|content"),
        (lambda f: ["Hi"], "role|dict"),
        (lambda f: "Hi", "DataFrame"),
        (lambda f: None, "DataFrame"),
    ],
)
def test_a_bad_assignment_is_named_and_changes_nothing(spoil, names):
    agent = Travel()
    agent.run("Where?")
    before = agent.to_openai()
    with pytest.raises((HistoryError, TypeError), match=names):
        agent.messages = spoil(agent.messages)
    assert agent.to_openai() == before


def test_a_bad_edit_in_place_can_be_mended(agent, via):
    agent.messages.loc[1, "role"] = "human"
    with pytest.raises(HistoryError, match="human"):
        via.run(agent, "Sure?")
    agent.messages.loc[1, "role"] = "user"
    via.run(agent, "Sure?")
    assert agent.said("user") == ["Where is it warm?", "Sure?"]


@pytest.mark.parametrize("when", ["text", "tool_call", "tool_response"])
def test_a_bad_edit_in_the_middle_of_a_turn_loses_nothing(via, when):
    agent = Travel()
    frame = agent.messages
    with pytest.raises(HistoryError, match="human"):
        for delta in via.iterate(agent, "Where?"):
            if delta["type"] == when:
                frame.loc[1, "role"] = "human"
    frame.loc[1, "role"] = "user"
    assert via.run(agent).text == "Lima."
    assert (agent.ran, list(frame["status"][2:])) == (["Oslo", "Lima"], ["ok"] * 4)
