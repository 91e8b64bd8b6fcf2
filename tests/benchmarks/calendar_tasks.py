"""Forty model-written tasks for the calendar assistant. Today is Thursday 2024-05-23.

Tune on `TUNING` alone. `HELD_OUT` is for the figure that is reported.
"""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from answers import at, both, busy, count, done, free, missing, omits, refused, says

EVENTS = [  # title, date, start, end
    ("Team stand-up", "2024-05-23", "09:00", "09:30"),
    ("Design review", "2024-05-23", "10:00", "11:00"),
    ("Budget meeting", "2024-05-23", "13:00", "14:00"),
    ("Customer call", "2024-05-23", "15:30", "16:30"),
    ("Dentist", "2024-05-24", "08:30", "09:30"),
    ("Sprint planning", "2024-05-24", "11:00", "12:30"),
    ("Lunch with Priya", "2024-05-24", "13:00", "14:00"),
    ("Interview", "2024-05-27", "10:00", "10:45"),
    ("Roadmap workshop", "2024-05-27", "14:00", "17:00"),
    ("Catch-up with Marco", "2024-05-28", "09:30", "10:00"),
    ("Board presentation", "2024-05-30", "11:00", "12:00"),
    ("Flight to Lisbon", "2024-06-04", "07:15", "10:00"),
]
THU, FRI, SAT = "2024-05-23", "2024-05-24", "2024-05-25"
MON, TUE, WED = "2024-05-27", "2024-05-28", "2024-05-29"


@dataclass(frozen=True)
class Task:
    messages: list[str]
    answer: Callable[[str], bool]  # of the answer to the last message
    adds: tuple[str, str, str, str] | None = None  # an event, with a pattern for its title
    removes: str | None = None  # a title; a move removes and adds


def score(task, answer, events):
    """Whether the answer is right, and the calendar has the changes asked for and no others."""
    new = list(events)
    for kept in (event for event in EVENTS if event[0] != task.removes):
        if kept not in new:
            return False
        new.remove(kept)
    if task.adds:
        title, *when = task.adds
        if [list(event[1:]) for event in new] != [when] or not re.search(title, new[0][0], re.I):
            return False
    elif new:
        return False
    return task.answer(answer)


def names(*wanted, may=()):
    """The answer names these events, and no other but those in `may`."""
    words = "stand.?up design budget customer dentist sprint priya interview roadmap marco board"
    return both(says(*wanted), omits(*{*words.split(), "lisbon"} - {*wanted, *may}))


def ask(question, *checks):
    return Task([question], both(*checks))


def change(*messages, adds=None, removes=None, was=()):
    """The answer confirms the change, and states no time but the event's own and those in `was`."""
    return Task(list(messages), both(done, at(may=[*(adds or ())[2:], *was])), adds, removes)


KINDS = {
    "question": [
        ask("When is the budget meeting?", at("13:00", may=["14:00"]), omits("tomorrow")),
        ask("How many meetings do I have today?", count(4)),
        ask("What's my last meeting today?", names("customer")),
        ask("What time does the design review end?", at("11:00", may=["10:00"])),
        ask("Am I free at 2:30 this afternoon?", free),
        ask("What do I have this morning?", names("stand.?up", "design")),
        ask("How long is the stand-up?", says(r"(30|thirty).min|half.(an.)?hour")),
        ask("Is there anything on at 4 PM today?", names("customer"), omits("^no", "nothing")),
    ],
    "booking": [
        change(
            "Book a code review today from 11:30 to 12:30.",
            adds=("code review", THU, "11:30", "12:30"),
        ),
        change(
            "Put a 30-minute call with Sam in my calendar at 2 PM today.",
            adds=("sam", THU, "14:00", "14:30"),
        ),
        change(
            "Add gym at 6pm tomorrow for an hour and a half.", adds=("gym", FRI, "18:00", "19:30")
        ),
        change(
            "I need two hours of focus time on Tuesday, starting at 1 PM.",
            adds=("focus", TUE, "13:00", "15:00"),
        ),
        change(
            "Schedule a 15-minute debrief right after today's customer call.",
            adds=("debrief", THU, "16:30", "16:45"),
            was=["15:30"],
        ),
        change("Cancel the design review.", removes="Design review", was=["10:00", "11:00"]),
        change(
            "Move the budget meeting to 2 PM.",
            adds=("budget", THU, "14:00", "15:00"),
            removes="Budget meeting",
            was=["13:00"],
        ),
        change(
            "I can't make the dentist tomorrow, please take it off my calendar.",
            removes="Dentist",
            was=["08:30", "09:30"],
        ),
    ],
    "clash": [
        ask("Book a one-hour vendor demo at 10 AM today.", refused, names(may=["design"])),
        ask(
            "Set up a call with Lena today from 1:30 PM to 2:30 PM.", refused, names(may=["budget"])
        ),
        ask("Add a haircut tomorrow at 9 AM, 45 minutes.", refused, names(may=["dentist"])),
        ask("Move the customer call to 1 PM today.", refused, names(may=["budget", "customer"])),
        ask("Block Monday from 3 to 4 PM for expenses.", refused, names(may=["roadmap"])),
        ask(
            "Would a meeting from 12:00 to 13:00 tomorrow clash with anything?",
            names("sprint"),
            omits(r"^\W*no\b", r"(not|n't) (clash|conflict|overlap)"),
        ),
        change(
            "Book an hour of training today at 1 PM, or at 5 PM if that's taken.",
            adds=("training", THU, "17:00", "18:00"),
            was=["13:00", "14:00"],
        ),
        change(
            "Book a retro today from 11 to 12, as long as it doesn't overlap with anything.",
            adds=("retro", THU, "11:00", "12:00"),
            was=["10:00"],
        ),
    ],
    "other day": [
        ask("What's on tomorrow?", names("dentist", "sprint", "priya")),
        ask("What do I have on Monday?", names("interview", "roadmap")),
        ask(
            "When is my flight to Lisbon?",
            says(r"june 4|4(th)? (of )?june|06-04"),
            at(may=["07:15", "10:00"]),
        ),
        ask("Do I have anything on Wednesday the 29th?", free, names()),
        ask(
            "Which day is the board presentation?",
            says(r"may 30|30(th)? (of )?may|05-30|the 30th|next thursday"),
        ),
        ask("Am I free at 3 PM on May 27?", busy, names("roadmap")),
        ask("When is my yoga class?", missing, at()),
        change(
            "Add brunch with Mum on Saturday from 10:30 to noon.",
            adds=("brunch", SAT, "10:30", "12:00"),
        ),
    ],
    "follow-up": [
        Task(["What's on today?", "And tomorrow?"], names("dentist", "sprint", "priya")),
        Task(
            ["When is sprint planning?", "How long does it last?"],
            says(r"(90|ninety).min|1\.5.hour|hour and (a half|30)|one and a half|1 hour,? 30"),
        ),
        change(
            "When is my catch-up with Marco?",
            "Cancel it.",
            removes="Catch-up with Marco",
            was=["09:30", "10:00"],
        ),
        change(
            "Book a piano lesson tomorrow from 4 to 5 PM.",
            "Actually, make that an hour later.",
            adds=("piano", FRI, "17:00", "18:00"),
            was=["16:00"],
        ),
        change(
            "Book a half-hour sync with Ana at 1 PM today.",
            "OK, try 2:30 PM instead.",
            adds=("ana", THU, "14:30", "15:00"),
            was=["13:00", "13:30", "14:00"],
        ),
        change(
            "Am I free on Wednesday from 9 to 10 AM?",
            "Great, put a team breakfast there.",
            adds=("breakfast", WED, "09:00", "10:00"),
        ),
        change(
            "When is the interview?",
            "Move it to the same time on Tuesday.",
            adds=("interview", TUE, "10:00", "10:45"),
            removes="Interview",
        ),
        Task(
            ["Add a run on Tuesday from 7 to 8 AM.", "How many events do I have that day now?"],
            count(2),
            adds=("run", TUE, "07:00", "08:00"),
        ),
    ],
}


def _halves(tasks):
    """Split by a hash of the words, so that the tasks' author does not choose."""
    tasks = sorted(tasks, key=lambda task: hashlib.sha256(task.messages[0].encode()).digest())
    return tasks[::2], tasks[1::2]


TUNING = [task for tasks in KINDS.values() for task in _halves(tasks)[0]]
HELD_OUT = [task for tasks in KINDS.values() for task in _halves(tasks)[1]]
