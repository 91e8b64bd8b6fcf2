"""Each file arrives in its provider's form, or is plainly said not to."""

import json
import runpy

import pytest
from fake_provider import Call, Fail, Reply
from PIL import Image
from support.agents import ROOT

from stepframe import Agent, File, ModelError, run_batch, tool
from stepframe.context import summarize_older

PDF = File(b"%PDF-1.4\n\xff" + b"0 obj\n" * 50, name="Q3: año.pdf")
WAV = File(b"RIFF\0\0\0\0WAVEfmt ", name="call.wav")
LINK = "https://files.invalid/report.pdf"  # a look-up of it fails the test
READ_PDF = ("openai", "responses", "anthropic", "gemini", "direct", "azure-responses", "vertex")
READ_PDF += ("vertex-claude", "bedrock")


@pytest.mark.parametrize("route", READ_PDF)
def test_a_pdf_arrives_from_a_message_and_from_a_tool(route, server, make, via):
    server.script(Reply(calls=[Call("fetch", {}), Call("fetch", {})]), "Read.")
    via.run(make(route, tools=[tool(name="fetch")(lambda: {"report": PDF})]), PDF)
    assert [request.files for request in server.requests] == [[PDF.data], [PDF.data] * 3]


@pytest.mark.parametrize(
    ("route", "model"), [("gemini", None), ("vertex", None), ("openai", "openai/gpt-audio")]
)
def test_audio_arrives_where_it_is_taken(route, model, server, make):
    server.script("Heard.")
    make(route, model).run(["What is said?", WAV])
    assert server.requests[0].files == [WAV.data]


@pytest.mark.parametrize("route", ["openai", "responses", "anthropic", "gemini", "vertex"])
def test_an_address_is_left_to_the_provider(route, server, make, via):
    server.script("Read.")
    image = File.url("https://files.invalid/cat.png")
    via.run(make(route), ["Compare.", File.url(LINK), image])
    assert LINK in server.requests[0].files and b"files.invalid/cat.png" in server.requests[0].raw


@pytest.mark.parametrize(
    ("route", "file", "why"),
    [
        *((route, WAV, "type") for route in ("anthropic", "openai", "responses", "bedrock")),
        *((route, PDF, "type") for route in ("cohere", "deepseek", "ollama", "mistral")),
        *((route, File.url(LINK), "address") for route in ("vertex-claude", "bedrock", "direct")),
        ("gemini", File(b"PK\3\4\0\0", name="a.zip"), "type"),
    ],
)
def test_a_file_that_cannot_arrive_is_an_error_before_anything_is_sent(
    route, file, why, server, make
):
    agent = make(route)
    with pytest.raises(ValueError, match=f"cannot take {file.name} .*{why}") as raised:
        agent.run(["Look.", file])
    assert agent.messages.empty and not server.requests
    assert (
        str(raised.value)
        .split()[0]
        .endswith(server.params(route.replace("direct", "openai"))["model"].rpartition("/")[2])
    )


@pytest.mark.parametrize("route", ["ollama", "bedrock", "vertex-claude"])
def test_litellm_fetches_no_image(route, make):
    with pytest.raises(ValueError, match="cannot take an image"):
        make(route).run(File.url("https://files.invalid/cat.png"))


def test_a_tools_file_and_an_earlier_one_become_notes(server, make):
    server.script("Heard.", Reply(calls=[Call("fetch", {})]), "Done.")
    (first := make("gemini")).run(WAV)
    agent = make("anthropic", tools=[tool(name="fetch")(lambda: WAV)])
    agent.messages = first.messages
    agent.run("Again.")
    assert server.requests[-1].raw.count(b"The file call.wav was left out") == 2


def test_the_newest_files_fit_and_older_ones_make_room(server, make):
    server.script("One.", "Two.")
    agent = make("bedrock")
    with pytest.raises(ValueError, match="at most 5 files"):
        agent.run([PDF] * 6)
    agent.run([PDF] * 4), agent.run([PDF] * 3)
    assert len(server.requests[1].files) == 5 and server.requests[1].raw.count(b"left out") == 2


def test_a_file_past_the_providers_size_is_refused(make):
    with pytest.raises(ValueError, match="big.pdf .* 30 megabytes"):
        make("anthropic").run(File(b"%PDF-" + bytes(25_000_000), name="big.pdf"))


@pytest.mark.parametrize("model", ["openai/gpt-audio", "deepseek/unlisted"])
def test_an_image_for_a_model_that_cannot_see_is_an_error(model, make):
    with pytest.raises(ValueError, match="cannot see images"):
        make(model.partition("/")[0], model).run(Image.new("RGB", (2, 2)))


@pytest.mark.parametrize("route", ["anthropic", "bedrock"])
@pytest.mark.parametrize("citations", [False, True])
def test_claude_is_asked_to_cite_a_document_only_with_citations_on(route, citations, server, make):
    server.script("Read.")
    make(route, citations=citations).run(["Sum it up.", PDF])
    assert ('"citations": {"enabled": true}' in json.dumps(server.requests[0].body)) == citations


@pytest.mark.parametrize("route", ["openai", "responses", "anthropic", "gemini", "bedrock"])
def test_a_file_arrives_through_litellms_own_stream_too(route, server, make, via):
    server.script("Read.")
    via.run(make(route, ssl_verify=True), ["Sum it up.", PDF])
    assert server.requests[0].files == [PDF.data]


def test_a_batch_takes_paths_and_fails_only_the_row_that_cannot_be_sent(server, tmp_path):
    server.respond = lambda request: "Read."
    (tmp_path / "a.wav").write_bytes(WAV.data), (tmp_path / "b.pdf").write_bytes(PDF.data)
    for _ in range(2):
        results = run_batch(
            lambda: Agent(**server.params("anthropic")),
            sorted(tmp_path.glob("?.*")),
            checkpoint=tmp_path / "batch.db",
            progress=False,
        )
        assert results.status.tolist() == ["error", "ok"] and "a.wav" in results.error[0]
    assert len(server.requests) == 1


def test_the_pdf_example(server, monkeypatch, tmp_path, capsys):
    params = server.params("anthropic")
    monkeypatch.setenv("ANTHROPIC_API_BASE", params["api_base"])
    monkeypatch.setenv("ANTHROPIC_API_KEY", params["api_key"])
    (path := tmp_path / "report.pdf").write_bytes(PDF.data)
    monkeypatch.setattr("sys.argv", ["pdf_questions", str(path), "What changed?"])
    server.script("Nothing.")
    runpy.run_path(str(ROOT / "examples" / "pdf_questions.py"), run_name="__main__")
    assert server.requests[0].files == [PDF.data] and "Nothing." in capsys.readouterr().out


def test_a_file_that_got_no_answer_does_not_block_later_messages(server, make):
    server.script(Fail(400, "No."), "Fine.")
    agent, other = make("gemini"), server.params("anthropic")
    with pytest.raises(ModelError):
        agent.run(WAV)
    with pytest.raises(ValueError, match="cannot take call.wav"):
        agent.run(model=other)
    assert agent.run("Forget that.", model=other).text == "Fine."
    assert b"call.wav was left out" in server.requests[-1].raw


def test_a_file_that_became_a_note_does_not_block_the_summary(server, make):
    server.script(Reply(calls=[Call("fetch", {})]))
    server.respond = lambda request: "Fine."
    fetch = tool(name="fetch")(lambda: WAV)
    agent = make("anthropic", tools=[fetch], before_step=summarize_older(tokens=2000))
    for _ in range(3):
        assert agent.run("word " * 600).text == "Fine."
    summaries = [request for request in server.requests if "Summarise" in request.system]
    assert any(b"call.wav was left out" in request.raw for request in summaries)


def test_a_fallback_that_cannot_take_the_file_is_passed_over(server, make):
    server.script(Fail(503, "Down."), "Heard.", Fail(503, "Down."))
    deaf, hearing = server.params("anthropic"), server.params("openai", "openai/gpt-audio")
    assert make("gemini", retries=0, fallback_models=[deaf, hearing]).run(WAV).text == "Heard."
    agent = make("gemini", retries=0, fallback_models=[deaf])
    with pytest.raises(ModelError, match="Down"):
        agent.run(WAV)
    assert len(agent.messages) == 1
