"""Loads the extension, and tells it of the supervisor that came with it."""

import os

from ._errors import LibraryError

FOLDER = os.path.dirname(os.path.abspath(__file__))

try:
    from ._native import prefer_daemon
except ImportError as error:
    raise LibraryError(
        f"cannot load the compiled part of {FOLDER}: {error}. Run `pip install .` at the top of "
        "meshvisor's source tree, or put its build/python on PYTHONPATH") from error

prefer_daemon(os.fsencode(os.path.join(FOLDER, "meshvisord")))
