"""The public class, and calls that block."""

import ctypes
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from ._arguments import (
    Buffer,
    SocketPath,
    milliseconds,
    program_name,
    socket_path,
    uint32,
    view_of,
)
from ._handles import WAIT_SLICE_MS, Pool

if TYPE_CHECKING:
    from ._dispatcher import Dispatcher

_OPEN_TIMEOUT_MS = 30000
_LARGE_RESPONSE = 64 * 1024


class Client:
    """Calls one program. Threads, event loops and forked children may all share it.

    A call that does not succeed raises a subclass of CallError. Timeouts are in seconds.
    """

    def __init__(self, name: str, socket: SocketPath | None = None) -> None:
        """Connects. Without `socket`, takes MESHVISOR_SOCKET and then the defaults."""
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
        return self._pool.name.decode()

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
            response = self._run(None, arg, data, len(data), milliseconds(timeout))
        else:
            # Released here, or a traceback would keep the caller from resizing or closing it.
            with view_of(data) as view:
                response = self._run(None, arg, _bytes_of(view), view.nbytes, milliseconds(timeout))
        return response

    def task(self, op: int, arg: int = 0, timeout: float | None = None) -> int:
        """Runs an op, and returns its result."""
        result: int = self._run(uint32("op", op), uint32("arg", arg), b"", 0, milliseconds(timeout))
        return result

    async def call_async(self, data: Buffer, arg: int = 0, timeout: float | None = None) -> bytes:
        """As call(), for asyncio. Cancelling it gives the call up."""
        if type(data) is not bytes:  # it may have to wait its turn, and change meanwhile
            data = view_of(data).tobytes()
        response: bytes = await self._dispatcher().run(
            None, uint32("arg", arg), data, milliseconds(timeout))
        return response

    async def task_async(self, op: int, arg: int = 0, timeout: float | None = None) -> int:
        """As task(), for asyncio. Cancelling it gives the call up."""
        result: int = await self._dispatcher().run(
            uint32("op", op), uint32("arg", arg), b"", milliseconds(timeout))
        return result

    def _run(self, op: int | None, arg: int, data: bytes | ctypes.c_char_p, size: int,
             timeout_ms: int) -> Any:
        """A request if op is None. In one piece, as a function call is a large part of the cost."""
        handle, timeout_ms = self._pool.take(timeout_ms)
        library, pointer = handle.library, handle.pointer
        try:
            if op is None:
                library.mesh_client_submit_call(pointer, arg, data, size, timeout_ms)
            else:
                library.mesh_client_submit_task(pointer, op, arg, timeout_ms)
            while not (found := library.mesh_client_next(pointer, WAIT_SLICE_MS)):
                pass
            reply = found[0]
            if status := reply.status:
                outcome = reply.error()
            elif op is None:
                outcome = reply.data[:reply.len]
                if len(outcome) > _LARGE_RESPONSE:  # an idle handle would keep its copy for ever
                    library.mesh_client_next(pointer, 0)
            else:
                outcome = reply.result
        except BaseException:
            # We cannot tell how far the call got, nor be sure of its id. This is right anywhere.
            handle.close()
            raise
        self._pool.put(handle)
        if status:
            try:
                raise outcome
            finally:
                del outcome  # or its traceback would make a cycle that holds the request
        return outcome

    def _dispatcher(self) -> "Dispatcher":
        # Only now, since importing asyncio takes longer than all the rest.
        from ._dispatcher import dispatcher_for_running_loop

        self._polled_pool.check_open()
        return dispatcher_for_running_loop(self._dispatchers, self._polled_pool)


def _bytes_of(view: memoryview) -> bytes | ctypes.c_char_p:
    """Their address, which is good while the view is; or a copy, where ctypes gives none."""
    if view.readonly or not view.c_contiguous or view.nbytes == 0:
        return view.tobytes()
    return ctypes.c_char_p(ctypes.addressof(ctypes.c_char.from_buffer(view)))
