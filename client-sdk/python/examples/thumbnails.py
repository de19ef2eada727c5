"""Makes a thumbnail of each picture in a folder, with Pillow, in a sandbox.

    python3 samples.py pictures
    python3 thumbnails.py pictures small

A picture that is damaged, never ends, or takes the decoder over costs only its own thumbnail.
"""

import io
import sys
from concurrent.futures import as_completed
from pathlib import Path

from PIL import Image  # type: ignore[import]

import meshvisor


def thumbnail(picture: Path) -> bytes:
    image = Image.open(picture).convert("RGB")
    image.thumbnail((128, 128))
    image.save(small := io.BytesIO(), "PNG")
    return small.getvalue()


pictures, out = map(Path, sys.argv[1:])
out.mkdir(exist_ok=True)
with meshvisor.Executor(timeout=2, sandbox=True, read_paths=[pictures], mem_mb=1024,
                        preload=["PIL.JpegImagePlugin", "PIL.PngImagePlugin"]) as pool:
    futures = {pool.submit(thumbnail, path): path for path in pictures.iterdir()}
    for future in as_completed(futures):
        name = futures[future].name
        if error := future.exception():
            first_line = str(error).partition("\n")[0]
            print(f"{name!r}: {type(error).__name__}: {first_line!r}")
        else:
            (out / f"{name}.png").write_bytes(future.result())
            print(f"{name!r}: ok")
