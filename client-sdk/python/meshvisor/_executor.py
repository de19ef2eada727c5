"""The public class of a pool, and what becomes of pools at a fork and at exit."""

import atexit
import concurrent.futures
import contextlib
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from ._arguments import milliseconds
from ._future import Future
from ._mapping import Mapping
from ._native import MAX_CALLS, Task, to_bytes
from ._pickling import FunctionCache, dump_arguments, dump_initializer
from ._session import Session, Settings

P = ParamSpec("P")
T = TypeVar("T")
Path = str | os.PathLike[str]

_BUFFER_SIZE = 10_000
_NO_KEYWORDS: dict[str, Any] = {}

_executors: "weakref.WeakSet[Executor]" = weakref.WeakSet()
_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()  # each lives as long as its collector


def _positive(what: str, number: int | None) -> int | None:
    if number is not None and not 0 < operator.index(number) < 2**32:
        raise ValueError(f"{what} must be greater than 0 and less than 2**32, not {number}")
    return number and operator.index(number)


def _several(what: str, items: Iterable[T]) -> list[T]:
    if isinstance(items, (str, bytes, os.PathLike)):
        raise TypeError(f"{what} must be a list, such as [{items!r}]")
    return list(items)


def _existing(what: str, paths: Iterable[Path]) -> list[str]:
    found = [os.fsdecode(os.path.abspath(path)) for path in _several(what, paths)]
    for path in found:
        os.stat(path)
    return found


class Executor(concurrent.futures.Executor):
    """A pool of processes, in which a crash or a hang fails its own future and no other.

    It stands wherever a ProcessPoolExecutor does. `timeout` is in seconds, for each task from its
    start. `preload` names modules to import once, before the processes are forked.
    """

    def __init__(self, max_workers: int | None = None, mp_context: object = None,
                 initializer: Callable[..., object] | None = None, initargs: Iterable[Any] = (), *,
                 max_tasks_per_child: int | None = None, timeout: float | None = None,
                 preload: Iterable[str] = (), sandbox: bool = False,
                 read_paths: Iterable[Path] = (), write_paths: Iterable[Path] = (),
                 network: bool = False, mem_mb: int | None = None) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        workers = _positive("max_workers", max_workers) or len(os.sched_getaffinity(0))
        self._max_workers = min(workers, MAX_CALLS)  # some libraries look for this name
        self._settings = settings = Settings(
            self._max_workers, _positive("max_tasks_per_child", max_tasks_per_child),
            milliseconds(timeout),
            b"" if initializer is None else dump_initializer(initializer, tuple(initargs)),
            _several("preload", preload), bool(sandbox), _existing("read_paths", read_paths),
            _existing("write_paths", write_paths), bool(network), _positive("mem_mb", mem_mb))
        if not all(isinstance(name, str) for name in settings.preload):
            raise TypeError("preload takes the names of modules")
        if not sandbox and (settings.read_paths or settings.write_paths):
            raise ValueError("read_paths and write_paths confine nothing without sandbox=True")
        self._functions = FunctionCache()
        self._lock = threading.RLock()  # for a change of session
        self._is_shut_down = False
        self._mappings: dict[Mapping, bool] = {}  # with inputs left, and whether those are finite
        self._begin_session()
        _executors.add(self)

    def _begin_session(self) -> None:
        self._session = Session(self._settings)
        _sessions.add(self._session)

    def __del__(self) -> None:
        if session := getattr(self, "_session", None):
            session.drain()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None,
                 traceback: TracebackType | None) -> None:
        # Ctrl-C does not reach the workers, so nothing else would end their tasks.
        if isinstance(error, KeyboardInterrupt):
            self._abort()
        if error is not None:
            self._mappings.clear()
        try:
            self.shutdown()
        except KeyboardInterrupt:
            self._abort()
            raise

    def submit(self, fn: Callable[P, T], /, *args: P.args,
               **kwargs: P.kwargs) -> concurrent.futures.Future[T]:
        try:
            task = Task((self._functions.dump(fn), *dump_arguments((args, kwargs))))
        except Exception as error:
            task = Task(error)
        future: Future[T] = Future(self._session, task)
        while not future._session.queue.add(task, future):
            future._session = self._renew_session()
        return future

    def stream(self, fn: Callable[P, Iterable[T]], /, *args: P.args,
               **kwargs: P.kwargs) -> Generator[T, None, None]:
        """Yields what a generator function yields, as it comes. Leaving the loop cancels it."""
        self._renew_session()
        arguments = dump_arguments(((self._functions.dump(fn), *args), kwargs))
        return self._stream(to_bytes((b"", *arguments)))

    def _stream(self, call: bytes) -> Generator[Any, None, None]:
        """A generator, so that it keeps the pool alive."""
        yield from self._renew_session().stream(call)

    def _renew_session(self) -> Session:
        """After kill_workers or a fork, the next task starts the pool again."""
        with self._lock:
            if self._session.broken:
                raise self._session.broken.make()
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if self._session.queue.is_draining():
                self._begin_session()
            return self._session

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None,
            chunksize: int = 1, buffersize: int | None = None) -> Iterator[T]:
        """Reads at most `buffersize` items ahead. `chunksize` has no effect."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        ahead = _positive("buffersize", buffersize) or _BUFFER_SIZE
        self._renew_session()
        mapping = Mapping(self._submitter(fn), zip(*iterables), ahead, timeout)
        results = mapping.results()
        if buffersize is None and mapping.has_inputs:
            self._mappings[mapping] = any(isinstance(each, Sized) for each in iterables)
            weakref.finalize(results, self._on_results_dropped, mapping).atexit = False
        return results

    def _submitter(self, fn: object) -> Callable[[tuple[Any, ...]], tuple[Session, Task]]:
        function: bytes | Exception
        try:
            function = self._functions.dump(fn)
        except Exception as error:
            function = error

        def submit(args: tuple[Any, ...]) -> tuple[Session, Task]:
            try:
                task = Task(function if isinstance(function, Exception)
                            else (function, *dump_arguments((args, _NO_KEYWORDS))))
            except Exception as error:
                task = Task(error)
            session = self._session
            while not session.queue.add(task, None):
                session = self._renew_session()
            return session, task

        return submit

    def _on_results_dropped(self, mapping: Mapping) -> None:
        """A map that is called only for its effects runs to its end, as the standard one does."""
        if self._mappings.pop(mapping, None) is not None and not mapping.has_begun:
            mapping.submit_rest()

    def _finish_mappings(self) -> None:
        while self._mappings:
            mapping, is_finite = self._mappings.popitem()
            if is_finite or not mapping.has_begun:  # one that was left half-way may have no end
                mapping.submit_rest()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            self._mappings.clear()
        self._finish_mappings()
        with self._lock:
            self._is_shut_down = True
            session = self._session
            session.drain()
        if cancel_futures:
            session.cancel_all()
        if wait:
            session.join()

    def kill_workers(self) -> None:
        """Ends the running tasks, which raise Crashed, and cancels the others.

        The next task starts the pool again.
        """
        self._mappings.clear()
        session = self._session
        session.kill("its process was ended by kill_workers()")
        session.join()

    def _abort(self) -> None:
        self._mappings.clear()
        self._is_shut_down = True
        self._session.kill("its process was ended by a KeyboardInterrupt")

    def _forget_the_parent(self) -> None:
        self._lock = threading.RLock()
        self._mappings.clear()


def _after_fork() -> None:
    for session in list(_sessions):
        session.disown()
    for executor in list(_executors):
        executor._forget_the_parent()


def _at_exit() -> None:
    """Waits for every future, as the standard pools do, unless Ctrl-C is why we exit."""
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
        for executor in list(_executors):
            executor._abort()
        for session in list(_sessions):
            session.kill("its process was ended by a KeyboardInterrupt")
    for executor in list(_executors):
        executor._finish_mappings()
    for session in list(_sessions):
        session.drain()
        session.join()


os.register_at_fork(after_in_child=_after_fork)
# First where the standard pools do: before any other clean-up, and in a multiprocessing child too.
with contextlib.suppress(RuntimeError):  # the exit has begun
    getattr(threading, "_register_atexit")(_at_exit)
atexit.register(_at_exit)
