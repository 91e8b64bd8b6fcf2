"""A tool whose state the consumer changes between seeing a call and letting it run."""

from printing import run, show

from stepframe import Agent, Tool
from stepframe.schema import Str, tool_def_gen

CELSIUS = {"Oslo": 5, "Chicago": 10, "Tokyo": 20}  # sample readings


class Weather(Tool):
    fahrenheit = False

    def tool_def(self):
        return tool_def_gen("weather", "The temperature in one city", [Str("city", enums=CELSIUS)])

    def main(self, city):
        return f"{CELSIUS[city] * 1.8 + 32:.0f} F" if self.fahrenheit else f"{CELSIUS[city]} C"


def in_local_units(deltas, weather):
    for delta in deltas:
        # A tool starts only when the delta after its tool_call is asked for, so this is in time.
        weather.fahrenheit = delta["type"] == "tool_call" and "Chicago" in delta["arguments"]
        yield delta


def main():
    weather = Weather()
    agent = Agent("Report temperatures in the unit that the tool gives.", tools=[weather])
    show(in_local_units(agent.chat("How warm is it in Oslo, Chicago and Tokyo?"), weather))


if __name__ == "__main__":
    run(main)
