"""Code that knows nothing of the sandbox needs no further key, and gives the same bytes in it."""

import importlib.util
import io
import os
import random
import shutil
import sys
from pathlib import Path

import pytest

import examples
import pdfs
import sandboxes
from supervisor import Supervisor, built

pytestmark = [sandboxes.needs_landlock, sandboxes.each_abi]

PAINTER = Path(__file__).parents[2] / "workers/painter.py"
BLUR, RENDER = range(2)
TEXT = bytes(random.Random(1).choices(range(32, 127), k=200_000))


def needs_module(name, package):
    return pytest.mark.skipif(not importlib.util.find_spec(name),
                              reason=f"{name} is missing (Debian: {package})")


needs_pillow = needs_module("PIL", "python3-pil")


def jpeg():
    from PIL import Image

    file = io.BytesIO()
    Image.frombytes("RGB", (256, 192), TEXT).save(file, "JPEG")
    return file.getvalue()


@pytest.fixture
def site(unstarted, abi):
    return sandboxes.start(unstarted, abi)


def start_confined(program):
    status = program.start().status()
    assert status["sandbox"] and status["preloaded"] == program.keys["preload"], status
    return program


@pytest.mark.parametrize("name, make_input", [
    ("compress", lambda: TEXT),
    pytest.param("pdftext", lambda: pdfs.make("one", "two"), marks=pdfs.needs_poppler),
    pytest.param("thumbnail", jpeg, marks=[needs_pillow, pytest.mark.skipif(
        not examples.executable("thumbnail").exists(), reason="configure found no stb")]),
], ids=["compress", "pdftext", "thumbnail"])
def test_an_example(site, name, make_input):
    inside = start_confined(examples.add(site, name))
    keys = inside.keys | {"name": "outside", "sandbox": None}
    outside = site.run(worker=examples.executable(name), **keys)
    assert inside.call(make_input()) == outside.call(make_input()) != b""


@pytest.mark.parametrize("preload", [False, True], ids=["executed", "forked"])
def test_threads_in_cxx(site, preload):
    keys = {"worker": "sorter", "request_bytes": 1 << 20, "preload": preload}
    inside = start_confined(site.add("inside", sandbox=True, **keys))
    answer = inside.call(TEXT)
    assert answer == site.run("outside", **keys).call(TEXT)
    assert answer.startswith(bytes(sorted(TEXT)))
    assert inside.client.call(b"\0" + TEXT).message == "the text has a NUL"


def add_painter(supervisor, **keys):
    program = supervisor.add("painter", script="", request_bytes=1 << 20, **keys)
    program.executable.write_text(f"#!{sys.executable}\n{PAINTER.read_text()}")
    shutil.copy(built(".libs/libmesh-worker.so"), program.folder)
    return program


def paint(program):
    return program.call(jpeg(), BLUR), program.call("Grüße".encode(), RENDER)


@pytest.fixture(scope="module")
def painted_outside():
    with Supervisor() as supervisor:
        return paint(add_painter(supervisor.start()).start())


@needs_pillow
@needs_module("numpy", "python3-numpy")
@pytest.mark.skipif(not shutil.which("fc-match"), reason="it needs fc-match (Debian: fontconfig)")
@pytest.mark.skipif(sys.prefix != "/usr", reason="this Python would need read_paths")
@pytest.mark.skipif(bool(os.environ.get("SANITIZERS")), reason="Python cannot load a sanitized SDK")
@pytest.mark.parametrize("preload", [False, True], ids=["executed", "forked"])
def test_python_with_numpy_and_a_renderer_that_uses_the_system(site, painted_outside, preload):
    blurred, rendered = paint(start_confined(add_painter(site, sandbox=True, preload=preload)))
    assert (blurred, rendered) == painted_outside
    assert blurred.startswith(b"\x89PNG")
    assert rendered.startswith("Grüße\nUTF-8\n09:00 JST\n01:00 CET\n16 random bytes\0".encode())
