"""What the calendar assistant's default conversation prints, whether it is live or replayed."""

import re


def check_calendar_run(printed):
    """Checks the look-up and the clash, and gives what the third turn booked."""
    _, dentist, clash, booking, _ = printed.split("\n> ")
    assert re.search(r'cites +"0?8:30[^"]*" \[\d+:\d+\] from find_event', dentist)
    assert re.search(r"error .* clashes with Design review", clash) and '"booked"' not in clash
    assert "<src" not in printed and "</src" not in printed
    return re.findall(r'"title":"(.*?)","start":"(.*?)","end":"(.*?)"', booking.lower())
