"""Streams on an event loop. As in _streams.py, each has a handle of its own."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable

from ._arguments import Request, Timer
from ._dispatcher import Dispatcher
from ._handles import Pool
from ._native import SLICE_BYTES, Handle, Response
from ._pacing import Outgoing, Sender
from ._streams import data_of


async def _become_readable(fd: int) -> None:
    loop, pid = asyncio.get_running_loop(), os.getpid()
    readable = asyncio.Event()
    loop.add_reader(fd, readable.set)
    try:
        await readable.wait()
    finally:
        if pid == os.getpid() and not loop.is_closed():
            loop.remove_reader(fd)


class _Call:
    """It has no handle while it waits its turn."""

    def __init__(self, pool: Pool, sender: Sender, timeout_ms: int) -> None:
        self._pool = pool
        self._sender = sender
        self._timer = Timer(timeout_ms)
        self._outgoing: Outgoing | None = None
        self._handle: Handle | None = None
        self._fd = -1
        self._id = 0

    async def send(self, arg: int, data: Request) -> None:
        def submit() -> bool:
            self._id = self._take_handle().submit_stream(arg, data, self._timer.left_ms())
            return True

        if len(data) > SLICE_BYTES:
            self._outgoing = Outgoing(data, self._take_handle, submit, self._is_queued)
            await self._sender.send(self._outgoing, self._timer)
        else:
            await self._sender.wait_to_copy(len(data), self._timer)
            submit()

    async def receive(self) -> tuple[bytes, bool]:
        """The next bytes, and whether more follow."""
        handle = self._take_handle()
        while not (reply := handle.next()):
            await _become_readable(self._fd)
        _, _, outcome, more = reply
        if isinstance(outcome, Response):
            return await self._sender.copier.read(handle, outcome), more
        return data_of(outcome), more

    def end(self) -> None:
        if self._outgoing:
            self._sender.forget(self._outgoing)
            self._outgoing = None  # which refers to us
        if self._handle and not self._handle.is_closed():
            self._handle.cancel(self._id)
            self._pool.put(self._handle)

    def _take_handle(self) -> Handle:
        if not self._handle:
            self._handle = self._pool.take_for_accepted_call(self._timer.left_ms())
            self._fd = self._handle.fileno()
        return self._handle

    def _is_queued(self) -> bool:
        return self._take_handle().is_queued(self._id)


async def stream(pool: Pool, find_dispatcher: Callable[[], Dispatcher], arg: int, data: Request,
                 timeout_ms: int) -> AsyncGenerator[bytes, None]:
    dispatcher = find_dispatcher()  # it lasts only while it is held, and other calls must find it
    call = _Call(pool, dispatcher.sender, timeout_ms)
    try:
        await call.send(arg, data)
        more = True
        while more:
            await asyncio.sleep(0)  # or a quick stream would keep the loop to itself
            piece, more = await call.receive()
            if piece or more:
                yield piece
    finally:
        call.end()
        if isinstance(data, memoryview):  # or a traceback would keep its owner from resizing it
            data.release()
