"""Calls the programs of a meshvisor supervisor.

    with meshvisor.Client("thumbnail") as client:
        small = client.call(image, timeout=5)
"""

from ._client import Client
from ._errors import (
    Busy,
    CallError,
    Crashed,
    Denied,
    Disconnected,
    Failed,
    Interrupted,
    NoProgram,
    NotRunning,
    TimedOut,
    TooLarge,
)
from ._library import LibraryError

__all__ = [
    "Busy",
    "CallError",
    "Client",
    "Crashed",
    "Denied",
    "Disconnected",
    "Failed",
    "Interrupted",
    "LibraryError",
    "NoProgram",
    "NotRunning",
    "TimedOut",
    "TooLarge",
]
