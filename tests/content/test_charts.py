"""Plotly and Altair charts reach the model as an image or a note, and show in a notebook."""

import io
import json

import altair as alt
import pandas as pd
import plotly.graph_objects as go
import pytest
from PIL import Image
from support.desk import Desk
from support.kernels import running_kernel  # noqa: F401

from stepframe import Agent
from stepframe._content import charts
from stepframe.testing import ScriptedModel


def plotly():
    return go.Figure(go.Bar(x=["Oslo"], y=[3]))


def altair(rows=1):
    return (
        alt.Chart(pd.DataFrame({"city": ["Oslo"] * rows})).mark_bar().encode(x="city", y="count()")
    )


def reloaded(agent, path):
    agent.save(path)
    (loaded := Agent(model=ScriptedModel())).load(path)
    assert loaded.to_openai() == agent.to_openai()
    return loaded.messages.response[1]


def test_altair_reaches_the_model_as_an_image_past_its_limit_on_rows(via, tmp_path):
    desk = Desk(via, altair(6000) | altair())
    assert desk.text == "[image 1]" and "<img" in desk.agent._repr_html_()
    assert isinstance(desk.agent.messages.response[1], alt.HConcatChart)
    saved = reloaded(desk.agent, tmp_path / "chat")
    assert "hconcat" in json.loads(saved.spec) and "image/png" in saved._repr_mimebundle_()


def test_plotly_reaches_the_model_as_what_its_exporter_gives(via, monkeypatch):
    Image.new("RGB", (4, 4), "red").save(png := io.BytesIO(), "png")
    monkeypatch.setattr(charts, "find_spec", bool)
    monkeypatch.setattr(go.Figure, "to_image", lambda self, form: png.getvalue())
    assert Desk(via, {"plot": plotly()}).text == '{"plot":"[image 1]"}'
    monkeypatch.setattr(go.Figure, "to_image", lambda self, form: 1 / 0)
    desk = Desk(via, plotly())
    assert "kaleido failed: division by zero" in desk.text and desk.status == "ok"


@pytest.mark.parametrize(("make", "package"), [(plotly, "kaleido"), (altair, "vl-convert-python")])
def test_without_its_exporter_it_is_a_note_and_is_still_saved(
    make, package, via, tmp_path, monkeypatch
):
    monkeypatch.setattr(charts, "find_spec", lambda name: None)
    desk = Desk(via, make())
    assert f"{package} is not installed" in desk.text and desk.status == "ok"
    [spec] = reloaded(desk.agent, tmp_path / "chat")._repr_mimebundle_().values()
    assert "Oslo" in json.dumps(spec)


def test_the_history_keeps_the_chart_as_it_was_returned(via):
    desk = Desk(via, figure := plotly())
    figure.update_traces(y=[9])
    assert desk.agent.messages.response[1].data[0].y == (3,)


def test_show_leaves_a_chart_to_its_own_library(running_kernel):  # noqa: F811
    outputs = running_kernel.run("""
import altair as alt, pandas as pd, plotly.graph_objects as go
from stepframe import Agent, ToolCall
from stepframe.display import show
from stepframe.testing import ScriptedModel

def draw():
    return [go.Figure(go.Bar(y=[3])), alt.Chart(pd.DataFrame({"n": [3]})).mark_bar().encode(y="n")]

_ = show(Agent(model=ScriptedModel(ToolCall("draw"), "Done."), tools=[draw]).chat("Go"))
""")
    assert any("application/vnd.plotly.v1+json" in output for output in outputs)
    assert any("vegaEmbed" in output.get("text/html", "") for output in outputs)
