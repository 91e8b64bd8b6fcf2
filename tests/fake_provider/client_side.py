"""What the tests that talk to the fake provider share on their own side."""

import subprocess
import sys
import textwrap
import time
from contextlib import suppress

from .script import Call


class Weather:
    """`forecast` is a tool, and `asked` lists the cities that it really ran with."""

    def __init__(self):
        self.asked = []

    def forecast(self, city: str = "here") -> str:
        """Tomorrow's weather."""
        self.asked.append(city)
        return f"Sunny in {city}"


def forecasts(*cities):
    return [Call("forecast", {"city": city}) for city in cities]


def until(condition, idle=lambda: None, seconds=10):
    """Poll until `condition()` holds. `idle` lets an event loop do its clean-up."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        idle()
        time.sleep(0.002)


def deltas_before(kind, deltas):
    """The deltas that came before an error of this kind, and the error."""
    seen = []
    try:
        seen.extend(deltas)
    except kind as error:
        return seen, error
    raise AssertionError(f"no {kind.__name__} was raised; the turn ended with {seen[-1]}")


def start_program(source, *arguments, **settings):
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes, **settings)


def finish_program(program):
    """Its output. It must end well, and write nothing to stderr."""
    try:
        output, errors = program.communicate(timeout=120)
    finally:
        with suppress(ProcessLookupError):
            program.kill()
    assert (program.returncode, errors) == (0, ""), errors
    return output
