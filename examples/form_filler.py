"""A form in a DataFrame. The tool's enums follow it, so only an empty field can be filled."""

import pandas as pd
from printing import run, say, show

from stepframe import Agent, Tool
from stepframe.schema import Str, tool_def_gen


class FillField(Tool):
    def tool_def(self):  # asked again before every request
        form = self.parent.form
        empty = form.index[form["value"].isna()]
        if empty.empty:
            return None  # hides the tool
        properties = [Str("field", enums=empty), Str("value")]
        return tool_def_gen("fill_field", "Fill in one field of the form", properties)

    def main(self, field, value):
        self.parent.form.loc[field, "value"] = value
        return f"Saved {field}."


class FormFiller(Agent):
    def __init__(self):
        self.form = pd.DataFrame({"value": None}, index=["name", "email", "city"])
        self.setup("Fill in the form from what the user says.", tools=[FillField(self)])


def main():
    agent = FormFiller()
    show(agent.chat("I'm Mina Okafor, I live in Leeds, and my address is mina@example.com."))
    say(agent.form)


if __name__ == "__main__":
    run(main)
