"""What a `File` is, what the history holds of it, and what that costs to store."""

import io
import pickle
import sys

import numpy as np
import pytest
from PIL import Image

from stepframe import Agent, File, ToolCall
from stepframe.testing import ScriptedModel

PDF = b"%PDF-1.4\n" + b"0 obj\n" * 500
LETTER = "Grüße aus Köln.\nDer Preis für die Möbel beträgt 40 €, zahlbar bis März.\n"


def sent(message):
    model = ScriptedModel("Done.")
    agent = Agent(model=model)
    agent.run(message)
    return agent, model.requests[0]["messages"][0]["content"]


def encoded(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def photo():
    """Twelve megapixels, lying on its side, with a place in its EXIF."""
    noise = np.random.default_rng(0).integers(0, 255, (300, 400, 3), dtype="uint8")
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "Taken at my home"
    return encoded(Image.fromarray(noise).resize((4000, 3000)), "JPEG", quality=80, exif=exif)


@pytest.mark.parametrize(
    ("data", "name", "media_type"),
    [
        (PDF, None, "application/pdf"),
        (PDF, "misnamed.txt", "application/pdf"),
        (b"RIFF\0\0\0\0WAVEfmt ", None, "audio/x-wav"),
        (b"BMW,Audi\n1,2\n", "cars.csv", "text/csv"),
        (b"MZ is a town.", None, "text/plain"),
        (b"let x: number = 1", "main.ts", "text/plain"),
        (encoded(Image.new("RGB", (2, 2)), "PNG"), "misnamed.jpg", "image/png"),
    ],
)
def test_the_content_tells_the_type(data, name, media_type):
    file = File(data, name=name)
    assert file.media_type.replace("vnd.trolltech.linguist", "plain") == media_type
    assert file.data == data and pickle.loads(pickle.dumps(file)) == file


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda folder: File("report.pdf"), TypeError, "pathlib.Path"),
        (lambda folder: File(folder / "gone.pdf"), ValueError, "gone.pdf"),
        (lambda folder: File(folder), ValueError, "not a regular file"),
        (lambda folder: File(b"", name="a.txt"), ValueError, "a.txt is empty"),
        (lambda folder: File(b"<html>", name="a.pdf"), ValueError, "a.pdf is not a PDF"),
        (lambda folder: File(PDF, media_type="pdf"), ValueError, "application/pdf"),
        (lambda folder: File.url("file:///etc/hosts", "text/plain"), ValueError, "https://"),
        (lambda folder: File.url("https://example.com/latest"), ValueError, "what kind"),
        (lambda folder: sent(File(b"junk", name="a.png")), ValueError, "a.png as an image"),
    ],
)
def test_a_bad_file_is_a_clear_error(make, error, words, tmp_path):
    with pytest.raises(error, match=words):
        make(tmp_path)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge.pdf").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(ValueError, match="over the limit of 100 MB"):
        File(path)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_is_the_same_however_it_was_saved(encoding, newline, tmp_path):
    (path := tmp_path / "letter.txt").write_text(LETTER, encoding, newline=newline)
    assert sent(path)[1] == [{"type": "text", "text": f"The file letter.txt:\n{LETTER}"}]


def test_every_page_of_a_tiff_is_sent():
    first, *rest = (Image.new("L", (9, 9), shade) for shade in (0, 100, 200))
    agent, parts = sent(File(encoded(first, "TIFF", save_all=True, append_images=rest)))
    assert [page.getpixel((0, 0))[0] for page in agent.messages.content[0]] == [0, 100, 200]
    assert [part["type"] for part in parts] == ["image_url"] * 3


def test_a_heic_photo_needs_its_package_and_names_it(monkeypatch):
    import pillow_heif

    pillow_heif.from_pillow(Image.new("RGB", (64, 32), "red")).save(buffer := io.BytesIO())
    file = File(buffer.getvalue(), name="IMG_1.HEIC")
    assert sent(file)[0].messages.content[0][0].size == (64, 32)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match="IMG_1.HEIC .* pillow-heif"):
        sent(file)


@pytest.mark.parametrize("give", [File, lambda data: Image.open(io.BytesIO(data))])
def test_a_photo_is_stored_once_as_it_was_sent(give, photo, tmp_path):
    agent, parts = sent(give(photo))
    assert agent.messages.content[0][0].size == (1500, 2000)
    agent.save(path := tmp_path / "chat.jsonl")
    assert path.stat().st_size < 1.5 * len(photo)
    later = Agent(model=ScriptedModel())
    later.load(path)
    assert later.to_openai()[0]["content"] == parts
    image = later.messages.content[0][0]
    assert image.tile and not image.getexif()  # nothing has decoded it


def test_a_photo_that_was_drawn_on_is_saved_and_assigned_as_it_now_is(photo, tmp_path):
    agent, parts = sent(File(photo))
    agent.messages.content[0][0].paste("black", (0, 0, 1500, 2000))
    agent.save(path := tmp_path / "chat.jsonl")
    agent.messages = agent.messages
    assert agent.to_openai()[0]["content"] != parts
    agent.load(path)
    assert agent.messages.content[0][0].getbbox() is None


def test_a_tools_files_are_kept_and_its_path_stays_text(tmp_path, via):
    (path := tmp_path / "notes.txt").write_text("secret")
    files = [File(PDF, name="a.pdf"), File.url("https://example.com/b.pdf"), File(b"Hello")]

    def fetch():
        return [path, *files]

    agent = Agent(model=ScriptedModel(ToolCall("fetch"), "Done."), tools=[fetch])
    via.run(agent, "Go")
    agent.save(saved := tmp_path / "chat.jsonl")
    agent.load(saved)
    assert agent.messages.response[1] == [path, *files] and "secret" not in str(agent.to_openai())
    assert "Hello" in agent.to_openai()[2]["content"] and "a.pdf" in agent._repr_html_()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Jürgen Müller\0,Köln", "utf-8"),
        ("Le garçon a mangé une crêpe à Noël.", "cp1252"),
        ("a" * 300_000 + "é", "utf-8"),
        ("Привет, как дела? Сегодня хорошая погода.", "cp1251"),
        ("こんにちは、今日は良い天気ですね。", "shift_jis"),
    ],
    ids=lambda value: value[:9].replace("\0", ""),
)
def test_text_in_other_encodings(text, encoding):
    assert File(text.encode(encoding), name="notes.txt").text == text
