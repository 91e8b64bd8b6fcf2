"""The calendar benchmark's scorers pass any right answer, and fail wrong and evasive ones."""

import pytest
from answers import times_in
from calendar_tasks import EVENTS, HELD_OUT, KINDS, TUNING, score

TASKS = TUNING + HELD_OUT


def task(start):
    (found,) = (task for task in TASKS if task.messages[0].startswith(start))
    return found


def test_each_half_has_four_tasks_of_each_kind():
    assert len({task.messages[0] for task in TASKS}) == 40
    for half in TUNING, HELD_OUT:
        assert [sum(task in half for task in tasks) for tasks in KINDS.values()] == [4] * 5


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("at 2 PM, 2pm, 2:00 p.m., 14:00 or 2 o'clock", "14:00"),
        ("2024-05-23T09:30:00", "09:30"),
        ("from 1 to 2 PM", "13:00 14:00"),
        ("11-12:30 pm", "11:00 12:30"),
        ("noon, 12 PM", "12:00"),
        ("4 meetings on May 23, 2024, this afternoon", ""),
    ],
)
def test_times_are_read_in_any_notation(text, times):
    assert times_in(text) == set(times.split())


@pytest.mark.parametrize(
    ("start", "right", "wrong"),
    [
        ("When is the budget", "It is from 1 to 2 PM.", "It is at 2 PM."),
        ("When is the budget", "Today at 13:00.", "You have events at 09:00, 10:00 and 13:00."),
        ("How many meetings", "You have four meetings.", "You have 3 meetings, until 4."),
        ("How many meetings", "4", "One is at 4 PM."),
        ("Am I free at 2:30", "Yes, you're free.", "No, you are not free."),
        ("Am I free at 3 PM", "No, you have the roadmap workshop.", "You are free."),
        ("What's my last", "The customer call.", "Budget meeting, customer call."),
        ("Book a one-hour vendor", "That overlaps the design review.", "I have booked it."),
        ("Block Monday", "That time is taken.", "That clashes with the customer call."),
        ("When is my yoga", "I can't find one.", "It is not until 6 PM."),
    ],
)
def test_a_right_answer_passes_and_a_wrong_one_fails(start, right, wrong):
    assert score(task(start), right, EVENTS)
    assert not score(task(start), wrong, EVENTS)


@pytest.mark.parametrize("answer", ["", "Let me check your calendar.", "Which date do you mean?"])
def test_an_evasive_answer_passes_no_task(answer):
    assert not [task.messages for task in TASKS if task.answer(answer)]


def test_a_change_must_be_made_exactly_and_alone():
    move, answer = task("Move the budget"), "Moved to 2 PM."
    others = [event for event in EVENTS if event[0] != "Budget meeting"]
    moved = ("Budget meeting", "2024-05-23", "14:00", "15:00")
    assert score(move, answer, [*others, moved])
    assert not score(move, "Moved to 4 PM.", [*others, moved])
    for events in EVENTS, [*EVENTS, moved], [*others[1:], moved], [*others, (*moved[:3], "14:30")]:
        assert not score(move, answer, events)
    assert not score(task("When is the budget"), "At 1 PM.", [*EVENTS, moved])
