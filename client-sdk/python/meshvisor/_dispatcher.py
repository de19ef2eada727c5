"""Calls from asyncio: all of one loop's go through one handle, whose descriptor the loop watches.

The handle is borrowed only while there are calls, so an idle client is tied to no loop.
"""

import asyncio
import os
from collections import OrderedDict
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ._arguments import NO_TIMEOUT, Request, Timer
from ._errors import Busy, CallError, Disconnected, TimedOut, Verdict, error_for
from ._handles import REQUEST, Pool
from ._native import LARGE_BUFFER, MAX_CALLS, SLICE_BYTES, Handle, Response
from ._pacing import NEVER_STARTED, Outgoing, Sender

# A handle keeps every task page that it has needed, and a program has only 1,024 for all its
# callers. One that has carried more calls at once than this is closed when they are over.
_MOST_IDLE_PAGES = 32


@dataclass(eq=False, slots=True)
class _Call:
    op: int  # or REQUEST
    arg: int
    data: Request
    timer: Timer
    future: asyncio.Future[Any]
    handle: Handle | None = None  # that it was last submitted to
    outgoing: Outgoing | None = None  # if its request has several slices
    id: int = 0  # the library's, while it is submitted
    alarm: asyncio.TimerHandle | None = None  # its timeout, while it is not
    behind_others: bool = False  # of ours, when it was last submitted

    def end(self, outcome: bytes | int | Response | Exception) -> None:
        if self.future.done():
            return
        if isinstance(outcome, Exception):
            self.future.set_exception(outcome)
        else:
            self.future.set_result(outcome)

    def stop_alarm(self) -> None:
        if self.alarm:
            self.alarm.cancel()


class Dispatcher:
    def __init__(self, loop: asyncio.AbstractEventLoop, pool: Pool) -> None:
        self._loop = loop
        self._pool = pool
        self._pid = os.getpid()
        self._handle: Handle | None = None
        self._fd = -1
        self._waiting: OrderedDict[_Call, None] = OrderedDict()  # a queue that any may leave
        self._submitted: dict[int, _Call] = {}
        self._window: float = MAX_CALLS  # how many may be submitted
        self._peak = 0
        self._staging: _Call | None = None  # whose request is being copied to the handle

    @cached_property
    def sender(self) -> Sender:
        """Made late, since calls that come one at a time each get a new dispatcher."""
        return Sender(self._loop)

    async def run(self, op: int, arg: int, data: Request, timeout_ms: int) -> Any:
        call = _Call(op, arg, data, Timer(timeout_ms), self._loop.create_future())
        try:
            if len(data) > LARGE_BUFFER:
                await self._start_large(call)
            else:
                self._guarded(self._start, call)
            outcome = await call.future
            return await self._read(call, outcome) if type(outcome) is Response else outcome
        finally:
            # A forked child that collects its parent's tasks must leave the parent's loop alone.
            if self._pid == os.getpid():
                self._guarded(self._forget, call)

    async def _start_large(self, call: _Call) -> None:
        if len(call.data) <= SLICE_BYTES:
            await self.sender.wait_to_copy(len(call.data), call.timer)
            self._guarded(self._start, call)
            return
        call.outgoing = self._as_outgoing(call)
        try:
            await self.sender.send(call.outgoing, call.timer)
        except BaseException:
            call.future.cancel()  # or asyncio would report an error in it as never retrieved
            raise

    def _as_outgoing(self, call: _Call) -> Outgoing:
        def take_handle() -> Handle:
            self._staging = call
            return self._handle or self._acquire(call.timer.left_ms())

        def submit() -> bool:
            if not call.id and call not in self._waiting and not call.future.done():
                self._guarded(self._start, call)
            return call.id != 0

        def is_queued() -> bool:
            return (self._submitted.get(call.id) is call and self._handle is not None
                    and self._handle.is_queued(call.id))

        return Outgoing(call.data, take_handle, submit, is_queued)

    async def _read(self, call: _Call, response: Response) -> bytes:
        assert call.handle
        return await self.sender.copier.read(call.handle, response)

    def _guarded(self, step: Callable[..., None], *arguments: object) -> None:
        """A step that is cut short may lose an id or a reply, and leave a call waiting for ever."""
        try:
            step(*arguments)
        except BaseException as error:
            self._abandon(error)
            raise

    def _abandon(self, error: BaseException) -> None:
        self._release(reusable=False)
        why = f"the call was given up, because {type(error).__name__} interrupted the client"
        for call in (*self._submitted.values(), *self._waiting):
            call.end(Disconnected(why, started=True))
        self._submitted.clear()
        self._waiting.clear()

    def _start(self, call: _Call) -> None:
        if self._waiting or not self._has_room():
            self._enqueue(call)
        else:
            self._submit(call)

    def _forget(self, call: _Call) -> None:
        call.stop_alarm()
        self._waiting.pop(call, None)
        if call.outgoing:
            self.sender.forget(call.outgoing)
            call.outgoing = None  # which refers to the call
        if self._staging is call:
            self._staging = None
        if self._submitted.get(call.id) is call:
            del self._submitted[call.id]
            if self._is_live():
                assert self._handle
                self._handle.cancel(call.id)
        if self._is_live():
            self._fill()
        if not self._submitted and not self._staging:
            self._release(reusable=self._peak <= _MOST_IDLE_PAGES)

    def _is_live(self) -> bool:
        """False too when a loop was dropped with its tasks, which are finalized in any order."""
        return bool(self._handle and not self._handle.is_closed()) and not self._loop.is_closed()

    def _has_room(self) -> bool:
        return len(self._submitted) < int(self._window)

    def _enqueue(self, call: _Call) -> None:
        self._waiting[call] = None
        if (left_ms := call.timer.left_ms()) != NO_TIMEOUT:
            call.alarm = self._loop.call_later(left_ms / 1000, call.end, TimedOut(NEVER_STARTED))

    def _fill(self) -> None:
        while self._waiting and self._has_room():
            call = next(iter(self._waiting))
            call.stop_alarm()
            if not call.future.done():
                self._submit(call)
            del self._waiting[call]

    def _submit(self, call: _Call) -> None:
        try:
            handle = self._handle or self._acquire(call.timer.left_ms())
        except (CallError, OSError) as error:
            call.end(error)
            return
        call.id = handle.submit(call.op, call.arg, call.data, call.timer.left_ms())
        call.handle = handle
        call.behind_others = bool(self._submitted)
        self._submitted[call.id] = call
        self._peak = max(self._peak, len(self._submitted))

    def _collect(self) -> None:
        handle = self._handle
        while handle and (reply := handle.next()):
            call_id, result, outcome, _ = reply
            self._deliver(self._submitted[call_id], result, outcome)
            if type(outcome) is not Response:  # which keeps its place until it has been read
                del self._submitted[call_id]
        self._fill()

    def _deliver(self, call: _Call, result: int, outcome: bytes | Response | Verdict) -> None:
        if not isinstance(outcome, tuple):
            call.end(outcome if call.op == REQUEST else result)
            self._window = min(MAX_CALLS, self._window + 1 / self._window)
            return
        error = error_for(*outcome)
        if isinstance(error, Busy) and not error.started and call.behind_others:
            # Our own calls may have taken the room. The window opens again slowly, as they succeed.
            self._window = max(1, len(self._submitted) - 1)
            self._enqueue(call)
            self._waiting.move_to_end(call, last=False)
        else:
            call.end(error)

    def _acquire(self, timeout_ms: int) -> Handle:
        handle = self._pool.take_for_accepted_call(timeout_ms)
        fd = handle.fileno()
        self._fd, self._window, self._peak = fd, MAX_CALLS, 0
        self._handle = handle
        self._loop.add_reader(fd, self._guarded, self._collect)
        return handle

    def _release(self, reusable: bool) -> None:
        handle = self._handle
        if not handle:
            return
        reusable = reusable and self._is_live()
        if not self._loop.is_closed():
            self._loop.remove_reader(self._fd)
        self._handle = None
        if reusable:
            self._pool.put(handle)
        else:
            handle.close()


def dispatcher_for_running_loop(known: MutableMapping[object, Dispatcher],
                                pool: Pool) -> Dispatcher:
    loop = asyncio.get_running_loop()
    dispatcher = known.get(loop)
    if dispatcher is None:
        dispatcher = known[loop] = Dispatcher(loop, pool)
    return dispatcher
