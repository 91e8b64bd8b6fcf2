"""The calendar behind the calendar assistant."""

import pytest
from calendar_tools import Calendar


@pytest.mark.parametrize(
    "day", ["tomorrow", "Friday", "2024-05-24", "Friday 2024-05-24 (tomorrow)"]
)
def test_a_day_is_read_in_each_form_that_is_offered_or_shown(day):
    listed = Calendar().list_events(day)
    assert listed["day"] == "Friday 2024-05-24 (tomorrow)"
    assert [event["title"] for event in listed["events"]] == ["Dentist", "Sprint planning"]


@pytest.mark.parametrize(
    ("tool", "arguments", "error"),
    [
        ("create_event", ("Gym", "today", "10:30", "11:30"), "Design review, 10:00 to 11:00"),
        ("create_event", ("Gym", "today", "12:00", "15:00"), "Budget meeting"),
        ("create_event", ("Gym", "today", "18:00", "17:00"), "end must be after"),
        ("create_event", ("Gym", "today", "25:00", "26:00"), "25:00"),
        ("create_event", ("Gym", "soon", "18:00", "19:00"), "not a day"),
        ("move_event", ("Dentist", "today"), "Team stand-up"),
        ("cancel_event", ("Code review",), "no event is called"),
        ("cancel_event", ("",), "no event is called"),
    ],
)
def test_a_refused_change_leaves_the_calendar_alone(tool, arguments, error):
    calendar = Calendar()
    with pytest.raises(ValueError, match=error):
        getattr(calendar, tool)(*arguments)
    assert calendar.events == Calendar().events


def test_an_event_takes_its_start_but_not_its_end():
    calendar = Calendar()
    assert not calendar.check_availability("today", "10:00")["free"]
    assert calendar.check_availability("today", "11:00", "13:00")["free"]


def test_a_moved_event_keeps_its_length_and_may_overlap_its_old_time():
    calendar = Calendar()
    calendar.move_event("the sprint planning", start="11:30")
    (event,) = calendar.find_event("sprint")["events"]
    assert (event["day"][:6], event["start"], event["end"]) == ("Friday", "11:30", "13:00")


def test_events_that_share_a_title_are_told_apart():
    calendar = Calendar([("Gym", day, "18:00", "19:00") for day in ("today", "tomorrow")])
    with pytest.raises(ValueError, match="'Gym, 2024-05-24 18:00'"):
        calendar.cancel_event("Gym")
    calendar.cancel_event("Gym, 2024-05-24 18:00")
    assert [event.start.day for event in calendar.events] == [23]
