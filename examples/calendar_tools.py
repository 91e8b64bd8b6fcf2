"""A calendar in memory, whose methods are the calendar assistant's tools."""

import datetime as dt
import re
from dataclasses import dataclass
from typing import Annotated

TODAY = dt.date(2024, 5, 23)
WEEK = [TODAY + dt.timedelta(days) for days in range(7)]
EVENTS = [  # title, date, start, end
    ("Team stand-up", "2024-05-23", "09:00", "09:30"),
    ("Design review", "2024-05-23", "10:00", "11:00"),
    ("Budget meeting", "2024-05-23", "13:00", "14:00"),
    ("Customer call", "2024-05-23", "15:30", "16:30"),
    ("Dentist", "2024-05-24", "08:30", "09:30"),
    ("Sprint planning", "2024-05-24", "11:00", "12:30"),
]
Day = Annotated[str, "today, tomorrow, or a weekday's name. For any other date, YYYY-MM-DD"]
Time = Annotated[str, "24-hour HH:MM"]


@dataclass(frozen=True, order=True)
class Event:
    start: dt.datetime
    end: dt.datetime
    title: str

    def brief(self):
        return {"title": self.title, "start": f"{self.start:%H:%M}", "end": f"{self.end:%H:%M}"}

    def dated(self):
        return {**self.brief(), "day": name_of(self.start.date())}

    def label(self):
        return f"{self.title}, {self.start:%Y-%m-%d %H:%M}"


class Calendar:
    def __init__(self, events=EVENTS):
        self.events = [
            Event(moment(day, start), moment(day, end), title) for title, day, start, end in events
        ]
        self.tools = [
            self.find_event,
            self.list_events,
            self.check_availability,
            self.create_event,
            self.move_event,
            self.cancel_event,
        ]

    def list_events(self, day: Day) -> dict:
        """List all the events of one day, first to last. To find one by name, use find_event."""
        date = date_of(day)
        events = [event.brief() for event in sorted(self.events) if event.start.date() == date]
        return {"day": name_of(date), "events": events}

    def find_event(self, title: str) -> dict | str:
        """Search every day for an event by name. Gives its day, its start and its end."""
        events = [event.dated() for event in self.named(title)]
        # In words: given an empty list, a small model makes an event up.
        return {"events": events} if events else f"Not found: the calendar has no {title}."

    def check_availability(self, day: Day, start: Time, end: Time = "") -> dict:
        """Answer whether the user is free at a time, or what clashes with it. Books nothing."""
        begins = moment(day, start)
        ends = moment(day, end) if end and end != start else begins + dt.timedelta(minutes=1)
        clashes = [event.brief() for event in self.during(begins, ends)]
        return {"day": name_of(begins.date()), "free": not clashes, "clashes": clashes}

    def create_event(self, title: str, day: Day, start: Time, end: Time) -> dict:
        """Book, add or reserve time for a new event. It checks for clashes itself."""
        return {"booked": self.add(Event(moment(day, start), moment(day, end), title)).dated()}

    def move_event(self, title: str, day: Day = "", start: Time = "") -> dict:
        """Change the day or the start time of an event that is already booked."""
        old = self.one(title)
        begins = moment(day or str(old.start.date()), start or f"{old.start:%H:%M}")
        new = Event(begins, begins + (old.end - old.start), old.title)
        return {"moved": self.add(new, replacing=old).dated()}

    def cancel_event(self, title: str) -> dict:
        """Remove an event from the calendar."""
        event = self.one(title)
        self.events.remove(event)
        return {"cancelled": event.dated()}

    def add(self, new, replacing=None):
        for event in self.during(new.start, new.end):
            if event is not replacing:
                raise ValueError(
                    f"Nothing was changed: that time clashes with {event.title}, "
                    f"{event.start:%H:%M} to {event.end:%H:%M}."
                )
        self.events = [event for event in self.events if event is not replacing] + [new]
        return new

    def during(self, start, end):
        if end <= start:
            raise ValueError("The end must be after the start.")
        return [event for event in sorted(self.events) if event.start < end and start < event.end]

    def named(self, title):
        wanted = words(title)
        return [event for event in sorted(self.events) if wanted and wanted <= words(event.title)]

    def one(self, title):
        """The event that `title` names. Events that share a title are told apart by a label."""
        labelled = [event for event in self.events if event.label() == title]
        found = labelled or self.named(title)
        if not found:
            raise ValueError(f"Nothing was changed: no event is called {title!r}.")
        if len(found) > 1:
            labels = [event.label() for event in found]
            raise ValueError(f"Several events match. Give one of these as the title: {labels}")
        return found[0]


def words(title):
    filler = {"the", "my", "with", "event", "meeting", "appointment"}
    found = set(re.findall(r"\w+", title.lower().replace("-", "")))
    return found - filler or found


def name_of(date):
    near = {0: " (today)", 1: " (tomorrow)"}.get((date - TODAY).days, "")
    return f"{date:%A} {date}{near}"


def date_of(day):
    if written := re.search(r"\d{4}-\d\d-\d\d", day):  # also in the form that `name_of` gives
        return dt.date.fromisoformat(written[0])
    names = {"today": WEEK[0], "tomorrow": WEEK[1]} | {f"{date:%A}".lower(): date for date in WEEK}
    if day.lower() not in names:
        raise ValueError(f"{day!r} is not a day. Call the tool again with a YYYY-MM-DD date.")
    return names[day.lower()]


def moment(day, time):
    return dt.datetime.combine(date_of(day), dt.datetime.strptime(time, "%H:%M").time())
