"""A Future that stays pending until it ends, and asks the queue whether its task has started."""

import concurrent.futures
import math
import threading
import time
from _thread import RLock, allocate_lock  # type: ignore[attr-defined]
from concurrent.futures._base import PENDING
from typing import Any, TypeVar

from ._arguments import NO_TIMEOUT
from ._native import Task
from ._session import Session

T = TypeVar("T")

_LONGEST_HELP_MS = 2**31 - 1


def help_ms(timeout: float | None) -> int:
    if timeout is None or timeout * 1000 > _LONGEST_HELP_MS:
        return NO_TIMEOUT
    return max(0, math.ceil(timeout * 1000))


class _Condition(RLock):  # type: ignore[misc]
    """What a Future uses of threading.Condition, which takes a third of a small task's time."""

    _gates: tuple[Any, ...] = ()

    def wait(self, timeout: float | None = None) -> None:
        gate = allocate_lock()
        gate.acquire()
        self._gates += (gate,)
        try:
            self.release()
            gate.acquire(timeout=-1 if timeout is None else
                         min(max(timeout, 0), threading.TIMEOUT_MAX))
        finally:
            if not self._is_owned():  # a KeyboardInterrupt may have come before the release
                self.acquire()
            self._gates = tuple(other for other in self._gates if other is not gate)

    def release_if_held(self) -> None:
        """In Python 3.14, a KeyboardInterrupt can fall between `with` and its block."""
        if self._is_owned():
            self.release()

    def notify_all(self) -> None:
        if self._gates:
            gates, self._gates = self._gates, ()
            for gate in gates:
                gate.release()


class Future(concurrent.futures.Future[T]):
    _condition: _Condition

    def __init__(self, session: Session, task: Task) -> None:
        # The base class's members, but for that condition.
        self._condition = _Condition()
        self._state = PENDING
        self._result = self._exception = None
        self._waiters: list[Any] = []
        self._done_callbacks: list[Any] = []

        self._session = session
        self._task: Task | None = task  # until it is settled

    def settle(self) -> None:
        """Passes the task's outcome on. It may be called twice."""
        if not (task := self._task):
            return
        if task.outcome is ...:
            self._note_cancelled()
        else:
            result, error = self._session.read(task)
            try:
                if error is None:
                    self.set_result(result)
                else:
                    self.set_exception(error)
            except concurrent.futures.InvalidStateError:
                pass
        self._task = None

    def disown(self, error: BaseException) -> None:
        """In a forked child, where the parent's waiters and callbacks have no place."""
        self._condition = _Condition()
        self._waiters, self._done_callbacks, self._task = [], [], None
        if not self.done():
            self.set_exception(error)

    def _note_cancelled(self) -> None:
        super().cancel()
        with self._condition:
            if self._task:
                self._task = None
                self.set_running_or_notify_cancel()  # which tells wait() and as_completed()

    def cancel(self) -> bool:
        if (task := self._task) and self._session.queue.withdraw(task):
            self._note_cancelled()
        return self.cancelled()

    def running(self) -> bool:
        task = self._task
        return task is not None and self._session.queue.has_started(task) and not self.done()

    def result(self, timeout: float | None = None) -> T:
        try:
            return super().result(self._help(timeout))
        except BaseException:
            self._condition.release_if_held()
            raise
        finally:
            del self  # or an exception's traceback would make a cycle

    def exception(self, timeout: float | None = None) -> BaseException | None:
        try:
            return super().exception(self._help(timeout))
        except BaseException:
            self._condition.release_if_held()
            raise

    def _help(self, timeout: float | None) -> float | None:
        """Takes the reply in this thread, which saves waking two. Returns the time that is left.

        Callbacks are left to the collector, since the caller may hold a lock that they need.
        """
        task = self._task
        if not task or self._done_callbacks:
            return timeout
        start = 0.0 if timeout is None else time.monotonic()
        try:
            if self._session.queue.help(task, NO_TIMEOUT if timeout is None else help_ms(timeout)):
                self.settle()
        except BaseException:
            self._session.queue.hand_back(task, self)
            raise
        return None if timeout is None else timeout - (time.monotonic() - start)
