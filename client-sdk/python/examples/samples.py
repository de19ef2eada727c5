"""Fills a folder with good, truncated and endless pictures, for thumbnails.py."""

import io
import sys
from pathlib import Path

from PIL import Image  # type: ignore[import]

START_OF_SCAN, END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


def encoded(image: Image.Image, kind: str, **options: bool) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def endless() -> bytes:
    """Each scan of a progressive JPEG is a pass over the whole picture, and may take few bytes."""
    data = encoded(Image.new("L", (4000, 4000)), "JPEG", progressive=True)[:-len(END_OF_IMAGE)]
    return data + data[data.rindex(START_OF_SCAN):] * 100_000 + END_OF_IMAGE


folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
fractal = Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 100)
for kind in "JPEG", "PNG":
    good = encoded(fractal, kind)
    (folder / f"good.{kind.lower()}").write_bytes(good)
    (folder / f"truncated.{kind.lower()}").write_bytes(good[:len(good) // 2])
(folder / "endless.jpeg").write_bytes(endless())
