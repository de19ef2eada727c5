"""Runs code that may crash or hang in supervised processes, and calls it through shared memory.

    with meshvisor.Executor(timeout=10) as pool:
        futures = [pool.submit(thumbnail, data) for data in uploads]

    with meshvisor.Client("./thumbnail") as client:
        small = client.call(image, timeout=5)
"""

from typing import TYPE_CHECKING

from . import _library  # noqa: F401  # first, since it explains a missing extension
from ._client import Client
from ._errors import (
    Busy,
    CallError,
    Crashed,
    Denied,
    Disconnected,
    Failed,
    Interrupted,
    LibraryError,
    NoProgram,
    NotRunning,
    TimedOut,
    TooLarge,
)
from ._serve import serve

if TYPE_CHECKING:
    from ._executor import Executor
else:
    def __getattr__(name: str) -> object:
        # Only now, since a worker or a mere client has no use for all that it imports.
        if name != "Executor":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._executor import Executor

        return Executor

__all__ = [
    "Busy",
    "CallError",
    "Client",
    "Crashed",
    "Denied",
    "Disconnected",
    "Executor",
    "Failed",
    "Interrupted",
    "LibraryError",
    "NoProgram",
    "NotRunning",
    "TimedOut",
    "TooLarge",
    "serve",
]
