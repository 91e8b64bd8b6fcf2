import runpy
import sys

from fake_provider import Call, Reply
from support.agents import ROOT


def test_the_specialist_gets_the_whole_conversation(server, monkeypatch, capsys):
    params = server.params("openai")
    monkeypatch.setenv("STEPFRAME_MODEL", params["model"])
    monkeypatch.setenv("OPENAI_BASE_URL", params["api_base"])
    monkeypatch.setenv("OPENAI_API_KEY", params["api_key"])
    monkeypatch.setattr(sys, "argv", ["handover", "I paid twice."])
    server.script(
        Reply(calls=[Call("hand_over", {"to": "billing"})]),
        Reply(calls=[Call("invoices", {})]),
        "F-201 was paid twice.",
    )
    runpy.run_path(str(ROOT / "examples" / "handover.py"), run_name="__main__")
    assert [request.tools for request in server.requests] == [["hand_over"], *[["invoices"]] * 2]
    last = server.requests[-1]
    assert last.system.startswith("You are the billing") and ("user", "I paid twice.") in last.texts
    assert "F-201 was paid twice." in capsys.readouterr().out
