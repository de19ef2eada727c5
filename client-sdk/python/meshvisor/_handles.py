"""A mesh_client is for one thread at a time, so each caller borrows one from a pool.

There are no locks here, which a fork or a KeyboardInterrupt could leave held. Popping a list and
appending to it are atomic, and a handle that is dropped on the way closes itself.
"""

import ctypes

from . import _library
from ._arguments import NO_TIMEOUT, Timer
from ._errors import TimedOut, error_for

# Python runs signal handlers only between calls into C, so long waits are made in slices.
WAIT_SLICE_MS = 50


class Handle:
    """Owns a mesh_client. Closing it gives up whatever calls it has."""

    __slots__ = ("library", "pointer")

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        self.pointer = ctypes.c_void_p()

    def open(self, socket: bytes | None, name: bytes, timeout_ms: int) -> None:
        timer = Timer(timeout_ms)
        while status := self.library.mesh_client_open_within(
                self.pointer, socket, name, _slice_of(timer.left_ms())):
            error = error_for(status, b"%s: %s" % (name, self.library.mesh_client_open_error()))
            if not isinstance(error, TimedOut) or timer.left_ms() == 0:
                raise error

    def close(self) -> None:
        # Forgotten first, since a leak is better than freeing it twice.
        address, self.pointer.value = self.pointer.value, None
        self.library.mesh_client_close(address)

    def __del__(self) -> None:
        if getattr(self, "pointer", None):  # __init__ may have been interrupted
            self.close()


def _slice_of(left_ms: int) -> int:
    return WAIT_SLICE_MS if left_ms == NO_TIMEOUT else min(left_ms, WAIT_SLICE_MS)


class Pool:
    """The handles on one program that nobody is using. They have no calls in flight."""

    def __init__(self, socket: bytes | None, name: bytes) -> None:
        self.socket = socket
        self.name = name
        self.idle: list[Handle] = []
        self.closed = False

    def check_open(self) -> None:
        if self.closed:
            raise ValueError("the client is closed")

    def take(self, timeout_ms: int) -> tuple[Handle, int]:
        """Returns a handle, and what is left of the timeout."""
        try:
            return self.idle.pop(), timeout_ms
        except IndexError:
            pass
        self.check_open()
        timer = Timer(timeout_ms)
        handle = Handle(_library.load())
        handle.open(self.socket, self.name, timeout_ms)
        # Another search might find another supervisor.
        self.socket = handle.library.mesh_client_socket(handle.pointer)
        return handle, timer.left_ms()

    def put(self, handle: Handle) -> None:
        self.idle.append(handle)
        if self.closed:  # read afterwards, so that either we or close() see this handle
            self.close()

    def close(self) -> None:
        self.closed = True
        try:
            while True:
                self.idle.pop().close()
        except IndexError:
            pass
