"""The real model's recorded runs give the figures that the docs state."""

import calendar_run
import citations
from local_model import recorded
from support.agents import ROOT


def text_of(page):
    return " ".join((ROOT / page).read_text(encoding="utf-8").split())


def test_the_calendar_figure():
    with recorded(calendar_run.recording_of("held-out"), renew=False) as settings:
        rows = calendar_run.measure(calendar_run.HELD_OUT, settings, progress=False).rows
    assert not rows.error.str.contains("has no reply").any()
    figure = f"{rows.score.sum():.0f} of {len(rows)}"
    assert f"gets **{figure}** right" in text_of("docs/examples.md")
    assert f"gets {figure} new calendar tasks right" in text_of("README.md")


def test_the_citation_figures():
    with recorded(citations.RECORDING, renew=False) as settings:
        evaluation, totals = citations.measure(settings, progress=False)
    assert not evaluation.rows.error.str.contains("has no reply").any()
    for name, off, on in totals.itertuples():
        assert f"| {name} | {off} | {on} |" in text_of("docs/citations.md")
