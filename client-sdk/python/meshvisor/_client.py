"""The public class, and calls that block."""

import os
from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from . import _streams
from ._arguments import (
    Buffer,
    Request,
    SocketPath,
    milliseconds,
    program_name,
    socket_path,
    uint32,
    view_of,
)
from ._errors import error_for
from ._handles import REQUEST, Pool
from ._native import LARGE_BUFFER

if TYPE_CHECKING:
    from ._dispatcher import Dispatcher

_OPEN_TIMEOUT_MS = 30000


def _snapshot(data: Buffer) -> bytes:
    """For a request that is not sent at once, and may change meanwhile."""
    return data if type(data) is bytes else view_of(data).tobytes()


def _request_for_loop(data: Buffer) -> Request:
    """A snapshot of a large buffer would hold the loop up, and double the memory."""
    if type(data) is bytes:
        return data
    with view_of(data) as view:
        is_lent = view.c_contiguous and view.nbytes > LARGE_BUFFER
        return view.cast("B") if is_lent else view.tobytes()


class Client:
    """Calls one program. Threads, event loops and forked children may all share it.

    A call that does not succeed raises a subclass of CallError. Timeouts are in seconds.
    """

    def __init__(self, name: str | os.PathLike[str], socket: SocketPath | None = None) -> None:
        """Connects. Without `socket`, takes MESHVISOR_SOCKET and then the defaults.

        A path, or a name with a slash, is a program's folder, which needs no supervisor.
        """
        self.__setstate__((socket_path(socket), program_name(name)))
        handle, _ = self._pool.take(_OPEN_TIMEOUT_MS)
        self._pool.put(handle)
        self._polled_pool.socket = self._pool.socket

    def __getstate__(self) -> tuple[bytes | None, bytes]:
        return self._pool.socket, self._pool.name

    def __setstate__(self, state: tuple[bytes | None, bytes]) -> None:
        # This does not connect, since multiprocessing has nobody to raise an error to here.
        self._pool = Pool(*state)
        # Apart, because a handle that has once been polled pays for a wake-up on every call.
        self._polled_pool = Pool(*state)
        self._dispatchers: WeakValueDictionary[object, Dispatcher] = WeakValueDictionary()

    @property
    def name(self) -> str:
        return os.fsdecode(self._pool.name)

    def __repr__(self) -> str:
        return f"<meshvisor.Client {self.name!r}{', closed' if self._pool.closed else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Refuses further calls. Those in flight go on, and disconnect as they end."""
        self._pool.close()
        self._polled_pool.close()

    def call(self, data: Buffer, arg: int = 0, timeout: float | None = None) -> bytes:
        """Sends a request, and returns the response."""
        arg = uint32("arg", arg)
        response: bytes
        if type(data) is bytes:
            response = self._run(REQUEST, arg, data, milliseconds(timeout))
        else:
            # Released here, or a traceback would keep the caller from resizing or closing it.
            with view_of(data) as view:
                response = self._run(REQUEST, arg, view if view.c_contiguous else view.tobytes(),
                                     milliseconds(timeout))
        return response

    def task(self, op: int, arg: int = 0, timeout: float | None = None) -> int:
        """Runs an op, and returns its result."""
        result: int = self._run(uint32("op", op), uint32("arg", arg), b"", milliseconds(timeout))
        return result

    async def call_async(self, data: Buffer, arg: int = 0, timeout: float | None = None) -> bytes:
        """As call(), for asyncio. Cancelling it gives the call up."""
        dispatcher = self._dispatcher()
        arg, timeout_ms = uint32("arg", arg), milliseconds(timeout)
        request = _request_for_loop(data)
        try:
            response: bytes = await dispatcher.run(REQUEST, arg, request, timeout_ms)
        finally:
            if isinstance(request, memoryview):  # as in call()
                request.release()
        return response

    async def task_async(self, op: int, arg: int = 0, timeout: float | None = None) -> int:
        """As task(), for asyncio. Cancelling it gives the call up."""
        result: int = await self._dispatcher().run(
            uint32("op", op), uint32("arg", arg), b"", milliseconds(timeout))
        return result

    def stream(self, data: Buffer, arg: int = 0,
               timeout: float | None = None) -> Generator[bytes, None, None]:
        """Yields a response's pieces as they come. Leaving the loop cancels the task."""
        self._pool.check_open()
        return _streams.stream(self._pool, uint32("arg", arg), _snapshot(data),
                               milliseconds(timeout))

    def stream_async(self, data: Buffer, arg: int = 0,
                     timeout: float | None = None) -> AsyncGenerator[bytes, None]:
        """As stream(), for `async for`."""
        from . import _async_streams  # only now, as in _dispatcher

        self._polled_pool.check_open()
        return _async_streams.stream(self._polled_pool, self._dispatcher, uint32("arg", arg),
                                     _request_for_loop(data), milliseconds(timeout))

    def _run(self, op: int, arg: int, data: Buffer, timeout_ms: int) -> Any:
        handle, timeout_ms = self._pool.take(timeout_ms)
        try:
            outcome = handle.run(op, arg, data, timeout_ms)
        finally:
            self._pool.put(handle)
        if isinstance(outcome, tuple):
            raise error_for(*outcome)
        return outcome

    def _dispatcher(self) -> "Dispatcher":
        # Only now, since importing asyncio takes longer than all the rest.
        from ._dispatcher import dispatcher_for_running_loop

        self._polled_pool.check_open()
        return dispatcher_for_running_loop(self._dispatchers, self._polled_pool)
