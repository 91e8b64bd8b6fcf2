"""An answer with no markers cites the values that it repeats from one result."""

import pandas as pd
import pytest

from stepframe import Agent, ToolCall
from stepframe.testing import ScriptedModel


def answered(answer, *results, question="Go", **settings):
    def look(number: int):
        if isinstance(results[number], Exception):
            raise results[number]
        return results[number]

    calls = [ToolCall("look", {"number": n}, f"c{n}") for n in range(len(results))]
    model = ScriptedModel(calls, answer)
    result = Agent(model=model, tools=[look], **{"citations": True} | settings).run(question)
    assert all(result.text[c["start"] : c["end"]] == c["text"] for c in result.citations)
    return result.citations, model


def cited(*arguments, **settings):
    citations, _ = answered(*arguments, **settings)
    return [(c["text"], c["by"], *(source["id"] for source in c["sources"])) for c in citations]


SALES = pd.DataFrame({"branch": ["Centre", "Harbour, East"], "eur": [1, 9100]})


@pytest.mark.parametrize(
    ("answer", "result", "texts"),
    [
        ("It is in Rotterdam.", {"location": "Rotterdam"}, ["Rotterdam"]),
        ("The location is unknown.", {"location": "Rotterdam"}, []),
        ("It is in rotterdam.", '{"location": "Rotterdam"}', ["rotterdam"]),
        ("Ask a Rotterdammer.", {"location": "Rotterdam"}, []),
        ("他在北京市工作", {"city": "北京市"}, ["北京市"]),
        ("Harbour, East sold 9,100.", SALES, ["Harbour, East", "9,100"]),
        ("Centre, in the branch column", {"sales": SALES}, ["Centre"]),
        ("You have 45 days.", "Return goods within 45 days.", ["45"]),
        ("It costs $29.50, not 129.5.", {"usd": 29.5}, ["29.50"]),
        ("It is -12 outside, not 12.", {"celsius": -12}, ["-12"]),
        ("There are 8 in NO.", {"stock": 8, "country": "NO"}, []),
        ("From 2 PM to 3:30 p.m.", ["2027-05-01T14:00:00", "15:30"], ["2 PM", "3:30 p.m."]),
        ("At 9:00, for 14 people.", {"at": "09:00-14:00"}, ["9:00"]),
        ("On 2027-05-23, 23 came.", {"day": "2027-05-23T10:00"}, ["2027-05-23"]),
        ("Ticket T-17 has 17 replies.", {"id": "T-17"}, ["T-17"]),
        ("It is Room 101.", {"room": "Room 101"}, ["Room 101"]),
    ],
)
def test_whole_values_are_cited(answer, result, texts):
    assert cited(answer, result) == [(text, "match", "c0") for text in texts]


def test_a_value_in_two_results_or_in_the_question_is_not_cited():
    results = {"city": "Oslo", "usd": 40, "who": "Ada"}, "Flights to Oslo cost 55 or 40.0."
    found = cited("Ada pays 40 or 55 for Oslo.", *results, question="What does ada pay?")
    assert found == [("55", "match", "c1")]


def test_a_failed_call_is_no_source_and_brings_no_instruction():
    citations, model = answered("Room 404 or 505.", ValueError("no room 404"), [505], [1])
    assert [citation["text"] for citation in citations] == ["505"]
    told = [m["content"] for m in model.requests[1]["messages"] if m["role"] == "tool"]
    assert ["<src" in text for text in told] == [False, True, False]
    assert told[1].endswith("Source 2:\n[505]")


def test_markers_take_the_place_of_matches():
    assert cited('<src id="1">Cold</src> at -12', {"celsius": -12}) == [("Cold", "model", "c0")]


def test_nothing_is_matched_unless_citations_are_on():
    assert cited("It is 42.", 42, citations=False) == []


def test_what_was_cut_from_a_result_is_no_source():
    assert cited("31 and 77", [31, *[0] * 500, 77], max_result_chars=500) == [("31", "match", "c0")]


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        ("Agent 007", [7]),
        ("Zip 2134", {"zip": "02134"}),
        ("It is −12.", [12]),
        ("You owe -$50.", [50]),
        ("It costs 1,50 EUR.", [50]),
        ("A rate of .25", [25]),
        ("10. Eggs\n11) Milk", [10, 11]),
        ("Write to bob@example.com.", ["bob", "com"]),
        ("O'Brien will co-operate.", ["Brien", "operate"]),
        ("There are 30 or 17.", "[2027-05-01 10:30] started A-17"),
        ("There are 30.", [1e30]),
        ("There are 99.", bytes(99)),
        ("There are 10,000.", iter([0] * 10_001)),
    ],
)
def test_what_only_looks_like_a_value_is_not_cited(answer, result):
    assert cited(answer, result) == []


def test_neither_a_number_that_the_cut_split_nor_the_note_on_the_cut_is_a_source():
    result = "x" * 296 + " 123456 " + "x" * 696
    assert cited("123, 300, 700 or 1,000", result, max_result_chars=500) == []


@pytest.mark.parametrize("result", [[None, "Oslo", -50], {"a": '["Oslo", "-$50"]'}])
def test_values_in_any_json_are_cited(result):
    assert [text for text, *_ in cited("Oslo's is -$50.", result)] == ["Oslo", "-$50"]


def test_a_value_in_the_users_own_table_is_not_cited():
    assert cited("Centre sold 9,100.", ["Centre", 9100], question=["Check", SALES]) == []
