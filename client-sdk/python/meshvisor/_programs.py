"""The wheel's commands. Each becomes the executable of its name, which lies in the package."""

import os
import signal
import sys
from typing import NoReturn

from ._library import FOLDER


def _become(name: str) -> NoReturn:
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(os.path.join(FOLDER, name), [name, *sys.argv[1:]])


def meshadm() -> NoReturn:
    os.environ.setdefault("MESHVISOR_PYTHON", sys.executable)
    _become("meshadm")


def meshvisord() -> NoReturn:
    _become("meshvisord")
