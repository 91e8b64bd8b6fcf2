"""Images from the user and from tools arrive looking right, where each provider takes them."""

import base64
import io
import json
import random
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from fake_provider import Call, Reply
from matplotlib.figure import Figure
from PIL import Image, ImageCms
from support.agents import of_type

from stepframe import Agent, ToolCall
from stepframe.testing import ScriptedModel

RED, BLUE, WHITE, BLACK, GREY = (255, 0, 0), (0, 0, 255), (255,) * 3, (0,) * 3, (128,) * 3
ORIENTATION = 0x0112
SEEING = ("openai", "responses", "anthropic", "gemini", "direct")


def halves(mode="RGB", left=RED, right=BLUE, size=(64, 32)):
    image = Image.new(mode, size, left)
    image.paste(Image.new(mode, size, right), (size[0] // 2, 0))
    return image


def colours(image):
    """The left and the right half, as a provider that ignores transparency would see them."""
    assert image.format in ("PNG", "JPEG", "GIF", "WEBP") and not image.mode.startswith("I")
    rgb, (width, height) = image.convert("RGB"), image.size
    return [rgb.getpixel((x, height // 2)) for x in (width // 4, width * 3 // 4)]


def looks_like(image, left=RED, right=BLUE):
    return np.allclose(colours(image), [left, right], atol=12)


def opened(data):
    return Image.open(io.BytesIO(data))


def images_in(request):
    lists = (m["content"] for m in request["messages"] if isinstance(m["content"], list))
    urls = [part["image_url"]["url"] for parts in lists for part in parts if "image_url" in part]
    return [opened(base64.b64decode(url.partition(",")[2])) for url in urls]


def sent(via, message):
    via.run(Agent(model=(model := ScriptedModel("Seen."))), message)
    [image] = images_in(model.requests[0])
    return image


def palette(**info):
    image = halves("P", 0, 1)
    image.putpalette([*RED, *BLUE])
    image.info.update(info)
    return image


def from_array(left, right, dtype):
    return Image.fromarray(np.array([[left] * 32 + [right] * 32] * 32, dtype))


def red_figure():
    return Figure(figsize=(1, 1), facecolor="red")


# From the user

MODES = {
    "RGB": (halves(), RED, BLUE),
    "RGBA": (halves("RGBA", (0, 0, 0, 0), (*BLUE, 255)), WHITE, BLUE),
    "half clear": (halves("RGBA", (0, 0, 0, 128), (*BLUE, 255)), GREY, BLUE),
    "premultiplied": (halves("RGBa", (0, 0, 0, 0), (*BLUE, 255)), WHITE, BLUE),
    "LA": (halves("LA", (0, 0), (128, 255)), WHITE, GREY),
    "palette": (palette(), RED, BLUE),
    "clear palette": (palette(transparency=0), WHITE, BLUE),
    "CMYK": (halves("CMYK", (0, 255, 255, 0), (255, 255, 0, 0)), RED, BLUE),
    "YCbCr": (halves().convert("YCbCr"), RED, BLUE),
    "HSV": (halves().convert("HSV"), RED, BLUE),
    "LAB": (halves("LAB", (0, 128, 128), (255, 128, 128)), BLACK, WHITE),
    "grey": (halves("L", 0, 128), BLACK, GREY),
    "1 bit": (halves("1", 0, 1), BLACK, WHITE),
    "16 bits": (from_array(32768, 65535, "<u2"), GREY, WHITE),
    "16 bits, dark": (from_array(0, 32768, "<u2"), BLACK, GREY),
    "16 bits, big-endian": (from_array(32768, 65535, ">u2"), GREY, WHITE),
    "32 bits": (from_array(0, 65535, "i4"), BLACK, WHITE),
    "float": (from_array(0, 1, "f4"), BLACK, WHITE),
}


@pytest.mark.parametrize(("image", "left", "right"), MODES.values(), ids=MODES)
def test_every_mode_looks_right(image, left, right, via):
    before = image.mode, image.tobytes()
    arrived = sent(via, image)
    assert np.allclose(colours(arrived), [left, right], atol=12)
    assert arrived.size == image.size
    assert (image.mode, image.tobytes()) == before


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *(("RGB", f"a.{suffix}") for suffix in ("png", "JPG", "gif", "webp", "bmp", "tiff")),
        ("RGBA", "a.png"),
        ("clear palette", "a.gif"),
        ("CMYK", "a.jpg"),
        ("16 bits", "a.png"),
        ("16 bits, big-endian", "a.tiff"),
    ],
)
def test_every_kind_of_file_looks_right(mode, name, tmp_path, via):
    image, left, right = MODES[mode]
    image.save(tmp_path / name)
    assert looks_like(sent(via, tmp_path / name), left, right)


def test_cmyk_with_a_profile_that_does_not_fit_it(via):
    image = halves().convert("CMYK")  # as a converted photo, which keeps its RGB profile
    image.info["icc_profile"] = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert looks_like(sent(via, image))


def test_a_file_is_known_by_its_content_and_read_once(tmp_path, server, make, via):
    halves().save(path := tmp_path / "my phötö.png", "jpeg")
    server.script("Seen.", "Still there.")
    via.run(agent := make("anthropic"), path)
    path.unlink()
    via.run(agent, "And now?")
    assert looks_like(opened(server.requests[1].images[0]))


@pytest.mark.parametrize("as_path", [True, False])
@pytest.mark.parametrize(
    ("orientation", "stored"), [(2, "FLIP_LEFT_RIGHT"), (6, "ROTATE_90"), (8, "ROTATE_270")]
)
def test_a_rotated_photo_is_upright_and_is_not_turned_twice(
    orientation, stored, as_path, tmp_path, via
):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    halves().transpose(Image.Transpose[stored]).save(path := tmp_path / "a.jpg", exif=exif)
    arrived = sent(via, path if as_path else Image.open(path))
    assert arrived.size == (64, 32) and looks_like(arrived)
    assert arrived.getexif().get(ORIENTATION, 1) == 1


def test_a_list_keeps_its_order_and_later_drawing_changes_nothing(via):
    model, image = ScriptedModel("Seen.", "Same."), halves()
    via.run(agent := Agent(model=model), ["Before", image, "after", halves(left=WHITE)])
    image.paste(BLACK, (0, 0, 64, 32))
    via.run(agent, "Again")
    parts = model.requests[1]["messages"][0]["content"]
    assert [part.get("text") for part in parts] == ["Before", None, "after", None]
    first, second = images_in(model.requests[1])
    assert looks_like(first) and looks_like(second, WHITE)


@pytest.mark.parametrize("fault", ["missing", "text", "cut short", "folder"])
def test_a_bad_file_is_named_and_leaves_the_history(fault, tmp_path, via):
    path = tmp_path / "scan.png"
    if fault == "folder":
        path.mkdir()
    elif fault != "missing":
        halves().save(path)
        path.write_bytes(b"hello" if fault == "text" else path.read_bytes()[:60])
    agent = Agent("Be brief.", ScriptedModel())
    with pytest.raises(ValueError, match="scan.png"):
        via.iterate(agent, ["Look", path])
    assert list(agent.messages.role) == ["system"]


def test_an_image_with_no_pixels_is_refused_at_once(via):
    agent = Agent(model=ScriptedModel())
    with pytest.raises(ValueError, match="(?i)image"):
        via.iterate(agent, Image.new("RGB", (0, 5)))
    assert agent.messages.empty


# Limits


@pytest.mark.parametrize("size", [(9000, 300), (300, 9000), (20_000, 2)])
def test_a_large_image_is_scaled_in_proportion(size, server, make, via):
    server.script("Seen.")
    via.run(make("anthropic"), image := halves(size=size))
    arrived = opened(server.requests[0].images[0])
    assert 1500 <= max(arrived.size) <= 8000 and looks_like(arrived)
    assert min(arrived.size) == pytest.approx(min(size) * max(arrived.size) / max(size), abs=1)
    assert image.size == size


def test_noise_is_kept_under_five_megabytes():
    noise = Image.frombytes("RGB", (1400, 1400), random.Random(0).randbytes(1400 * 1400 * 3))
    Agent(model=(model := ScriptedModel("Seen."))).run(noise)
    assert len(json.dumps(model.requests[0])) < 5_000_000


def test_many_images_meet_claudes_lower_limit(server, make, via):
    server.script("Seen.")
    via.run(make("anthropic"), [halves(size=(2400, 4))] * 21)
    assert len(server.requests[0].images) == 21


# From tools


@dataclass
class Report:
    title: str
    chart: Figure


@pytest.mark.parametrize("route", SEEING)
def test_images_and_figures_in_results_on_each_provider(route, server, make, via):
    def photo():
        return halves("RGBA", (0, 0, 0, 0), (*BLUE, 255))

    def report():
        return {"total": 7, "charts": [red_figure(), {"inner": halves()}]}

    server.script(Reply(calls=[Call("photo", {}), Call("report", {})]), "Seen.", "Yes.")
    deltas = via.chat(agent := make(route, tools=[photo, report]), "Show me")
    via.run(agent, "Sure?")
    for request in server.requests[1:]:
        first, second, third = map(opened, request.images)
        assert looks_like(first, WHITE) and looks_like(second, RED, RED) and looks_like(third)
        assert "7" in request.results[1][1] and b"Figure(" not in request.raw
    assert all(len(delta["response"]) < 200 for delta in of_type(deltas, "tool_response"))


def test_claude_gets_the_image_inside_the_result_and_openai_after_it(server, make, via):
    for route in ("anthropic", "openai"):
        server.script(Reply(calls=[Call("red_figure", {})]), "Red.")
        via.run(make(route, tools=[red_figure]), "Plot")
    [result] = server.requests[1].body["messages"][-1]["content"]
    assert result["type"] == "tool_result"
    assert "image" in [part["type"] for part in result["content"]]
    *_, result, after = server.requests[3].body["messages"]
    assert (result["role"], after["role"]) == ("tool", "user")
    assert "image_url" in [part["type"] for part in after["content"]]


@pytest.mark.parametrize("wrap", [lambda f: (1, f), lambda f: Report("Sales", f)])
def test_a_figure_in_a_tuple_or_a_dataclass(wrap, via):
    def report():
        return wrap(red_figure())

    model = ScriptedModel(ToolCall("report"), "Seen.")
    via.run(Agent(model=model, tools=[report]), "Plot")
    [image] = images_in(model.requests[1])
    assert looks_like(image, RED, RED)


def test_a_figure_that_is_drawn_on_again_is_kept_as_it_was(via):
    figure = red_figure()

    def paint(colour: str):
        figure.set_facecolor(colour)
        return figure

    model = ScriptedModel([ToolCall("paint", {"colour": c}) for c in ("red", "blue")], "Seen.")
    via.run(agent := Agent(model=model, tools=[paint]), "Plot")
    first, second = images_in(model.requests[1])
    assert looks_like(first, RED, RED) and looks_like(second, BLUE, BLUE)
    assert isinstance(agent.messages.response[1], Figure)


@pytest.mark.parametrize("kind", ["figure", "image"])
def test_what_cannot_be_drawn_does_not_end_the_conversation(kind, via):
    def plot():
        figure = red_figure()
        figure.suptitle(r"$\nosuchsymbol$")
        return figure if kind == "figure" else Image.new("RGB", (0, 0))

    model = ScriptedModel(ToolCall("plot"), "It failed.", "Yes.")
    assert via.run(agent := Agent(model=model, tools=[plot]), "Plot").text == "It failed."
    assert via.run(agent, "Sure?").text == "Yes."
    assert not images_in(model.requests[2])


def test_an_image_is_not_lost_when_the_text_beside_it_is_cut(via):
    def page():
        return {"html": "x" * 5000, "screenshot": halves()}

    model = ScriptedModel(ToolCall("page"), "Seen.")
    via.run(Agent(model=model, tools=[page], max_result_chars=500), "Look")
    assert looks_like(*images_in(model.requests[1]))


def test_a_model_with_no_vision_gets_a_note_and_the_next_model_the_image(server, make, via):
    server.script(Reply(calls=[Call("red_figure", {})]), "I cannot see.", "Red.")
    via.run(blind := make("openai", "openai/gpt-3.5-turbo", tools=[red_figure]), "Plot")
    request = server.requests[1]
    assert not request.images and b"base64" not in request.raw
    assert "cannot" in request.results[0][1] and "image" in request.results[0][1]

    seeing = make("openai")
    seeing.messages = blind.messages
    via.run(seeing, "And you?")
    assert looks_like(opened(server.requests[2].images[0]), RED, RED)


def test_a_model_that_nobody_knows_is_given_the_image(server, make, via):
    server.script("Seen.")
    via.run(make("llamacpp"), halves())
    assert looks_like(opened(server.requests[0].images[0]))


def test_images_in_results_need_no_matplotlib():
    program = """
import sys
sys.modules["matplotlib"] = None
from PIL import Image
from stepframe import Agent, ToolCall
from stepframe.testing import ScriptedModel
def photo():
    return [Image.new("RGB", (2, 2))]
Agent(model=(model := ScriptedModel(ToolCall("photo"), "Seen.")), tools=[photo]).run("Look")
print(model.requests[1])
"""
    assert b"data:image/" in subprocess.check_output([sys.executable, "-c", program])
