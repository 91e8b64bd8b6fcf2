"""pyarrow is optional: what was saved with it opens without it, or says that it is needed."""

import pandas as pd
import pyarrow as pa
from fake_provider.client_side import finish_program, start_program

from stepframe import Agent, ToolCall
from stepframe.testing import ScriptedModel

LOAD = """
    import sys

    sys.modules["pyarrow"] = None  # importing it now fails, as if it were not installed
    from stepframe import Agent, HistoryError

    for path in sys.argv[1:]:
        try:
            (agent := Agent()).load(path)
            agent.save(path)
            agent.load(path)
            print(agent.messages.response[1].city.fillna("gap").tolist())
        except HistoryError as error:
            print("pip install pyarrow" in str(error))
"""


def test_text_columns_open_and_an_arrow_type_names_the_package(tmp_path):
    paths = []
    for dtype in ("string[pyarrow]", "str", pd.ArrowDtype(pa.string())):
        table = pd.DataFrame({"city": pd.Series(["Oslo", None], dtype=dtype)})

        def cities():
            return table  # noqa: B023

        agent = Agent(model=ScriptedModel(ToolCall("cities"), "Done."), tools=[cities])
        agent.run("List them.")
        paths.append(tmp_path / f"{len(paths)}.jsonl")
        agent.save(paths[-1])
    assert finish_program(start_program(LOAD, *paths)) == "['Oslo', 'gap']\n" * 2 + "True\n"
