"""Keeps large requests and responses from holding up an event loop, or filling memory.

They are copied a slice at a time, and the loop runs between slices. A request of several slices is
not copied at all until the program is nearly ready for it.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ._arguments import NO_TIMEOUT, Request, Timer
from ._errors import Disconnected, TimedOut
from ._native import SLICE_BYTES, Handle, Response

NEVER_STARTED = "timed out before it could start"

# Of large requests that no node has started. One is always let in, so that no node runs dry.
_MOST_QUEUED_BYTES = 32 << 20
# A node wakes nobody when it starts a call.
_POLL_SECONDS = 0.005


class _Line:
    """Lets one task through at a time, in order of arrival."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._pid = os.getpid()
        self.lock = asyncio.Lock()

    async def __aenter__(self) -> None:
        await self.lock.acquire()

    async def __aexit__(self, *exception: object) -> None:
        # A task may be finalized after its loop, or in a forked child, and must then wake no other.
        if self._pid == os.getpid() and not self._loop.is_closed():
            self.lock.release()


class Copier:
    """All the clients of a loop share one, and their copies take turns."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._line = _Line(loop)
        self._readers: defaultdict[int, _Line] = defaultdict(lambda: _Line(loop))
        self._copied = 0  # since it last let the loop run

    def try_to_copy(self, size: int) -> bool:
        """Whether the caller may copy that many bytes at once. They must fit in a slice."""
        if self._line.lock.locked() or self._copied + size > SLICE_BYTES:
            return False
        self._copied += size
        return True

    async def wait_to_copy(self, size: int) -> None:
        """Returns when the caller may copy that many bytes, or a slice if that is less."""
        size = min(size, SLICE_BYTES)
        if not self.try_to_copy(size):
            async with self._line:
                await asyncio.sleep(0)
                self._copied = size

    async def stage(self, handle: Handle, data: Request) -> None:
        for start in range(0, len(data), SLICE_BYTES):
            await self.wait_to_copy(len(data) - start)
            _check_open(handle, started=False)
            if not handle.stage_slice(data, start):
                return

    async def read(self, handle: Handle, response: Response) -> bytes:
        """Those of like size go one at a time, or all would be half in memory together."""
        size = response.length()
        async with self._readers[size.bit_length() // 2]:
            while True:
                await self.wait_to_copy(size)
                _check_open(handle, started=True)
                if (whole := response.copy_slice()) is not None:
                    return whole


def _check_open(handle: Handle, started: bool) -> None:
    if handle.is_closed():
        raise Disconnected("the call was given up, because the client was interrupted", started)


_copiers: WeakValueDictionary[asyncio.AbstractEventLoop, Copier] = WeakValueDictionary()


@dataclass(eq=False, slots=True)
class Outgoing:
    """A request of several slices, and how its call is made."""

    data: Request
    take_handle: Callable[[], Handle]
    submit: Callable[[], bool]  # it is repeated until the call has been submitted
    is_queued: Callable[[], bool]


class Sender:
    """Decides when one client's requests are copied.

    Only those that wait for a node count, so that a program with many nodes gets work for all.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.copier = _copiers.get(loop) or _copiers.setdefault(loop, Copier(loop))
        self._line = _Line(loop)
        self._sent: set[Outgoing] = set()

    async def wait_to_copy(self, size: int, timer: Timer) -> None:
        """For a request of one slice, which passes those of several."""
        if not self.copier.try_to_copy(size):
            await _before_timeout(timer, self.copier.wait_to_copy, size)

    async def send(self, outgoing: Outgoing, timer: Timer) -> None:
        """It must be forgotten when its call is over."""
        await _before_timeout(timer, self._send, outgoing)

    def forget(self, outgoing: Outgoing) -> None:
        self._sent.discard(outgoing)

    async def _send(self, outgoing: Outgoing) -> None:
        async with self._line:
            while not self._has_room(len(outgoing.data)):
                await asyncio.sleep(_POLL_SECONDS)
            handle = outgoing.take_handle()
            try:
                await self.copier.stage(handle, outgoing.data)
                while not outgoing.submit():
                    await asyncio.sleep(_POLL_SECONDS)
                    _check_open(handle, started=False)
                self._sent.add(outgoing)
            finally:
                handle.unstage()

    def _has_room(self, size: int) -> bool:
        queued = sum(len(outgoing.data) for outgoing in self._sent if outgoing.is_queued())
        return queued == 0 or queued + size <= _MOST_QUEUED_BYTES


async def _before_timeout(timer: Timer, wait: Callable[..., Awaitable[None]],
                          *arguments: object) -> None:
    """The library keeps a call's time only once it is submitted."""
    left_ms = timer.left_ms()
    try:
        async with asyncio.timeout(None if left_ms == NO_TIMEOUT else left_ms / 1000) as limit:
            await wait(*arguments)
    except TimeoutError:
        if not limit.expired():
            raise
        raise TimedOut(NEVER_STARTED) from None
