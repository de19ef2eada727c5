"""A worker in Python, on Pillow and NumPy. A call's arg chooses one of JOBS.

Its folder needs a copy of libmesh-worker.so.
"""

import ctypes
import io
import locale
import os
import subprocess
import tempfile
import time
import traceback
import zoneinfo
from datetime import datetime

import numpy
from PIL import Image, ImageDraw, ImageFont


def blur(file):
    """With a Fourier transform and a product of matrices, which bring in NumPy's libraries."""
    pixels = numpy.asarray(Image.open(io.BytesIO(file)).convert("L"), dtype=float)
    spectrum = numpy.fft.rfft2(pixels)
    spectrum[:, 16:] = 0
    mirrored = numpy.fft.irfft2(spectrum, pixels.shape) @ numpy.eye(pixels.shape[1])[::-1]
    png = io.BytesIO()
    Image.fromarray(mirrored.clip(0, 255).astype(numpy.uint8)).save(png, "PNG")
    return png.getvalue()


def describe_the_surroundings():
    locale.setlocale(locale.LC_ALL, "C.UTF-8")
    os.environ["TZ"] = "Asia/Tokyo"
    time.tzset()
    with open("/dev/urandom", "rb") as noise:
        return [locale.nl_langinfo(locale.CODESET), time.strftime("%H:%M %Z", time.localtime(0)),
                datetime.fromtimestamp(0, zoneinfo.ZoneInfo("Europe/Paris")).strftime("%H:%M %Z"),
                f"{len(noise.read(16))} random bytes"]


def render(text):
    """Returns the lines that it drew, a NUL, and their PNG, which goes through a temporary file."""
    lines = "\n".join([text.decode(), *describe_the_surroundings()])
    font = subprocess.check_output(["fc-match", "--format=%{file}", "serif:bold"], text=True,
                                   stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    image = Image.new("L", (300, 150), "white")
    ImageDraw.Draw(image).text((5, 5), lines, font=ImageFont.truetype(font, 20))
    with tempfile.TemporaryDirectory() as folder:
        image.save(f"{folder}/page.png")
        with open(f"{folder}/page.png", "rb") as file:
            return lines.encode() + b"\0" + file.read()


JOBS = [blur, render]


class View(ctypes.Structure):
    _fields_ = [("base", ctypes.c_void_p), ("len", ctypes.c_uint32), ("rest", ctypes.c_uint32)]


sdk = ctypes.CDLL("./libmesh-worker.so")
sdk.mesh_ctx_request.restype = sdk.mesh_ctx_response.restype = View
sdk.getenv.restype = ctypes.c_char_p


@ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint32,
                  ctypes.c_void_p)
def task(address, op, arg, user):
    ctx = ctypes.c_void_p(address)
    request = sdk.mesh_ctx_request(ctx)
    # A fork has a TMPDIR of its own, but Python copied the environment in the template.
    os.environb[b"TMPDIR"] = sdk.getenv(b"TMPDIR") or b"/tmp"
    try:
        answer = JOBS[arg](ctypes.string_at(request.base, request.len))
    except Exception as error:
        traceback.print_exc()
        sdk.mesh_ctx_fail(ctx, b"%s", repr(error).encode())
    else:
        sdk.mesh_view_write(sdk.mesh_ctx_response(ctx), 0, answer, ctypes.c_size_t(len(answer)))
        sdk.mesh_ctx_respond(ctx, len(answer))
    return 0


sdk.mesh_worker_run((ctypes.c_void_p * 3)(None, ctypes.cast(task, ctypes.c_void_p), None))
