"""The thumbnail example, against the real daemon. PIL makes the images and reads the results."""

import io
import os
import random
import signal
import struct

import pytest

import examples
import processes
from polling import wait_until

try:
    from PIL import Image
except ImportError:
    Image = None

# Marks, since pytest exits 5 when a whole module skips as it is imported.
pytestmark = [
    pytest.mark.skipif(not examples.executable("thumbnail").exists(),
                       reason="configure found no stb (Debian: libstb-dev)"),
    pytest.mark.skipif(not Image, reason="PIL is missing (Debian: python3-pil)"),
]

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


@pytest.fixture
def thumbnail(supervisor):
    return examples.start(supervisor, "thumbnail")


def encode(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decode(png):
    return Image.open(io.BytesIO(png), formats=["PNG"])


def quarters(width=400, height=200):
    image = Image.new("RGB", (2, 2))
    image.putdata([RED, GREEN, BLUE, WHITE])
    return image.resize((width, height), Image.NEAREST)


def failure(program, body):
    reply = program.client.call(body)
    assert reply.status == "failed" and program.status()["crashes"] == 0
    return reply.message


@pytest.mark.parametrize("mode, kind, options", [
    ("RGB", "PNG", {}), ("RGBA", "PNG", {}), ("P", "PNG", {}), ("L", "PNG", {}), ("LA", "PNG", {}),
    ("RGB", "JPEG", {}), ("RGB", "JPEG", {"progressive": True}), ("L", "JPEG", {}),
    ("CMYK", "JPEG", {}),
])
def test_colours_stay_in_their_places(thumbnail, mode, kind, options):
    image = quarters().convert(mode)
    small = decode(thumbnail.call(encode(image, kind, **options)))
    assert small.size == (128, 64)
    for x, y in (1, 1), (3, 1), (1, 3), (3, 3):
        wanted = image.convert("RGBA").getpixel((100 * x, 50 * y))
        assert small.getpixel((32 * x, 16 * y)) == pytest.approx(wanted, abs=4)


@pytest.mark.parametrize("size, arg, wanted", [
    ((200, 400), 0, (64, 128)), ((300, 200), 100, (100, 67)), ((300, 300), 1, (1, 1)),
    ((5000, 2), 0, (128, 1)), ((2, 5000), 0, (1, 128)), ((400, 200), 399, (399, 200)),
])
def test_the_arg_is_the_longer_side(thumbnail, size, arg, wanted):
    assert decode(thumbnail.call(encode(quarters(*size)), arg)).size == wanted


@pytest.mark.parametrize("arg", [0, 40, 0xFFFFFFFF])
def test_a_small_image_is_left_as_it_is(thumbnail, arg):
    image = quarters(40, 20).convert("RGBA")
    small = decode(thumbnail.call(encode(image), arg))
    assert (small.size, small.tobytes()) == (image.size, image.tobytes())


def test_a_transparent_colour_does_not_bleed(thumbnail):
    image = Image.new("RGBA", (256, 256), (*GREEN, 0))
    image.paste((*RED, 255), (0, 0, 128, 256))
    *colour, alpha = decode(thumbnail.call(encode(image), 3)).getpixel((1, 1))
    assert tuple(colour) == RED and 100 < alpha < 155


def test_other_files_are_refused(thumbnail):
    for body in b"", b"\xff", b"some text", encode(quarters(), "BMP"):
        assert failure(thumbnail, body) == "not a PNG or JPEG file"


def test_a_damaged_file_fails_with_the_reason_of_stb(thumbnail):
    png = encode(quarters())
    assert "header is damaged" in failure(thumbnail, png[:12])
    start, _, reason = failure(thumbnail, png[:len(png) // 2]).partition(": ")
    assert start == "cannot decode the image" and reason != "no reason given"


@pytest.mark.parametrize("size", [(10_000, 5001), (1 << 20, 1 << 20)])
def test_too_many_pixels_are_refused_from_the_header(thumbnail, size):
    png = encode(quarters())
    forged = png[:16] + struct.pack(">II", *size) + png[24:]
    assert "over the limit of 50000000 pixels" in failure(thumbnail, forged)


def test_a_task_is_refused(thumbnail):
    assert thumbnail.client.task(0).status == "failed"


def test_it_still_serves_after_files_that_were_cut_short(thumbnail):
    """Only cuts: other damage may corrupt stb's heap, and then no later verdict is certain."""
    draw = random.Random(1)
    files = encode(quarters()), encode(quarters(), "JPEG")
    for file in files * 50:
        assert thumbnail.client.call(file[:draw.randrange(len(file))]).status in ("ok", "failed")
    assert decode(thumbnail.call(files[0])).size == (128, 64)


def holds_a_large_image(pid):
    return int(processes.proc_status(pid)["RssAnon"].split()[0]) > 100_000


def pause_the_decoder(pids):
    """The pid of a process that is now certain to be inside a large call, or None."""
    for pid in filter(holds_a_large_image, pids):
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: all(t["State"][0] == "T" for t in processes.threads(pid)), "a pause")
        if holds_a_large_image(pid):
            return pid
        os.kill(pid, signal.SIGCONT)
    return None


def catch_a_call(thumbnail, path):
    """Returns the caller and its paused worker. A call that gets away is sent again."""
    pids = thumbnail.status()["pids"]
    callers = []

    def caught():
        if not callers or callers[-1].poll() is not None:
            with open(path, "rb") as file:
                callers.append(
                    thumbnail.supervisor.begin_adm("call", "thumbnail", "--arg", 8, stdin=file))
        return pause_the_decoder(pids)

    victim = wait_until(caught)
    return callers[-1], victim


def test_a_death_costs_only_the_call_that_was_being_decoded(thumbnail, tmp_path):
    Image.new("L", (7000, 7000)).save(tmp_path / "large.jpg")
    caller, victim = catch_a_call(thumbnail, tmp_path / "large.jpg")
    others = [thumbnail.new_client().begin_call(encode(quarters())) for _ in range(4)]
    os.kill(victim, signal.SIGKILL)
    assert "SIGKILL" in thumbnail.supervisor.finish(caller, code=5, input=None).stderr
    assert [decode(other.reply().data).size for other in others] == [(128, 64)] * 4
    thumbnail.wait_for(crashes=1, online=2)
