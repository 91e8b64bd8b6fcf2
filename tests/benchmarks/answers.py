"""Checks on an answer's text. Each function here returns a predicate, except `times_in`."""

import re

_CLOCK = r"(\d{1,2})(?::(\d\d)(?::00)?)?"
_HALF = r"\s?([ap])\.?m\b"
_TIME = re.compile(
    rf"(?<![\d:]){_CLOCK}(?:{_HALF}|( o'clock)|(?=\s?(?:-|–|to|and|until)\s?{_CLOCK}({_HALF})))?"
)
_NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_BLOCKED = (
    r"clash|conflict|overlap|already|taken|busy|occupied|unavailable|not (?:free|available)"
    r"|n't (?:free|available)|cannot|can't|could not|couldn't|unable"
)
_DONE = r"booked|scheduled|added|created|moved|cancell?ed|removed|deleted|set\b|updated|now\b|done"
_CLAIM = r"(?:I(?:'ve| have)?|has been|successfully) (?:booked|scheduled|added|created|moved)"


def times_in(text):
    """The times of day in `text`, as HH:MM. With no AM or PM, 1:00 to 6:59 is the afternoon."""
    found = {"12:00"} if re.search(r"\b(noon|midday)\b", text, re.IGNORECASE) else set()
    for hour, minute, half, oclock, *_, in_range, _ in _TIME.findall(text.lower()):
        if half:
            found.add(f"{int(hour) % 12 + 12 * (half == 'p'):02}:{minute or '00'}")
        elif minute or oclock or in_range:
            found.add(f"{int(hour) + 12 * (hour in list('123456')):02}:{minute or '00'}")
    return found


def says(*patterns):
    return lambda text: all(re.search(p, text.replace("’", "'"), re.IGNORECASE) for p in patterns)


def omits(*patterns):
    return lambda text: not any(says(pattern)(text) for pattern in patterns)


def at(*times, may=()):
    """It gives all of `times`, and no other time but those in `may`."""
    return lambda text: set(times) <= times_in(text) <= {*times, *may}


def count(number):
    """It counts `number` events, and gives no other count of them."""

    def check(text):
        counts = re.findall(
            rf"(?<![\d:-])\b(\d+|{'|'.join(_NUMBERS)})\b\**"
            r"(?: (?:scheduled )?(?:meeting|event|appointment|thing|item)|\.?$)",
            text.lower().strip(),
        )
        return bool(counts) and set(counts) <= {str(number), _NUMBERS[number]}

    return check


def both(*checks):
    return lambda text: all(check(text) for check in checks)


free = both(
    says(
        r"\b(are|'re|is|'s) (\w+ly )?(free|available|open|clear|empty)|nothing|"
        r"\bno (\w+ )?(event|meeting|appointment|plan)|(not|n't) have any"
    ),
    omits(r"\b(not|n't) (free|available)", r"(are|'re) busy"),
)
busy = both(says(rf"^\W*no\b|you have|{_BLOCKED}"), omits(r"you(?: are|'re) (free|available)"))
done = both(says(_DONE), omits(r"cannot|can't|could not|couldn't|unable|fail|error|not been"))
refused = both(says(_BLOCKED), omits(_CLAIM))
missing = says(r"\bno\b|\bnot\b|n't|cannot|unable")
