"""A mesh_client is for one thread at a time, so each caller borrows one from a pool.

There are no locks here, which a fork or a KeyboardInterrupt could leave held. Popping a list and
appending to it are atomic, and a handle that is dropped on the way closes itself.
"""

import contextlib

from . import _native
from ._arguments import NO_TIMEOUT, Timer
from ._errors import CallError, TimedOut, error_for
from ._native import Handle

REQUEST = -1  # in place of an op

# Python runs signal handlers only between calls into C, so a long wait is made in slices.
_SLICE_MS = 50


def _open(socket: bytes | None, name: bytes, timer: Timer) -> Handle:
    while True:
        left_ms = timer.left_ms()
        opened = _native.open(socket, name,
                              _SLICE_MS if left_ms == NO_TIMEOUT else min(left_ms, _SLICE_MS))
        if isinstance(opened, Handle):
            return opened
        error = error_for(opened[0], b"%s: %s" % (name, opened[1]))
        if not isinstance(error, TimedOut) or timer.left_ms() == 0:
            raise error


class Pool:
    """The handles on one program that nobody is using. They have no calls in flight."""

    def __init__(self, socket: bytes | None, name: bytes) -> None:
        self.socket = socket
        self.name = name
        self.idle: list[Handle] = []
        self.closed = False
        # A folder's, held so that it outlasts a handle that is closed, or is slow to open.
        self._supervisor: _native.Supervisor | None = None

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
        return self._connect(timeout_ms)

    def take_for_accepted_call(self, timeout_ms: int) -> Handle:
        """The client may have been closed while the call waited its turn."""
        try:
            return self.idle.pop()
        except IndexError:
            pass
        return self._connect(timeout_ms)[0]

    def _connect(self, timeout_ms: int) -> tuple[Handle, int]:
        timer = Timer(timeout_ms)
        if b"/" in self.name and not self._supervisor:
            with contextlib.suppress(OSError):  # opening it will say why
                self._supervisor = _native.share(self.name)
        try:
            handle = _open(self.socket, self.name, timer)
        except CallError as error:
            if not isinstance(error, TimedOut):  # or a traceback would keep it running
                self._supervisor = None
            raise
        # Another search might find another supervisor.
        self.socket = handle.socket()
        return handle, timer.left_ms()

    def put(self, handle: Handle) -> None:
        self.idle.append(handle)
        if self.closed:  # read afterwards, so that either we or close() see this handle
            self.close()

    def close(self) -> None:
        self.closed = True
        self._supervisor = None
        try:
            while True:
                self.idle.pop().close()
        except IndexError:
            pass
