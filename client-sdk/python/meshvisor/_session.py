"""A pool's private supervisor, its queue of tasks, and the thread that collects them."""

import logging
import marshal
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

from . import _access, _manifest, _pickling
from ._arguments import NO_TIMEOUT
from ._errors import (
    CallError,
    Crashed,
    Disconnected,
    Failed,
    NotRunning,
    TooLarge,
    Verdict,
    error_for,
)
from ._library import FOLDER
from ._native import Handle, Queue, Supervisor, Task, from_bytes, memfd_create

_LARGEST_MESSAGE = 1 << 30
_LONGEST_MANIFEST = 64 * 1024
_RESULT_TOO_LARGE = 7  # what such a task returns
_OUR_FRAME = f'  File "{FOLDER}/'


class RemoteTraceback(Exception):
    """The cause of an exception from a worker."""

    def __str__(self) -> str:
        return f'\n"""\n{self.args[0]}"""'


def _current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"


@dataclass(frozen=True)
class Settings:
    workers: int
    max_tasks: int | None
    limit_ms: int
    initializer: bytes
    preload: list[str]
    sandbox: bool
    read_paths: list[str]
    write_paths: list[str]
    network: bool
    mem_mb: int | None
    cwd: str = field(default_factory=_current_folder)
    path: list[object] = field(default_factory=lambda: list(sys.path))


def _interpreter_flags() -> list[str]:
    flags = sys.flags
    counts = {"O": flags.optimize, "B": sys.dont_write_bytecode, "s": flags.no_user_site,
              "S": flags.no_site, "E": flags.ignore_environment, "b": flags.bytes_warning}
    return ["-P", "-u", f"-Xutf8={flags.utf8_mode}",
            *(f"-{letter * count}" for letter, count in counts.items() if count),
            *(f"-W{option}" for option in sys.warnoptions)]


def _keys(settings: Settings) -> dict[str, _manifest.Value]:
    keys: dict[str, _manifest.Value] = {
        "name": "python", "backends": ["native"], "args": [*_interpreter_flags(), "_boot.py"],
        "nodes": settings.workers, "preload": True, "crash_data": False,
        "request_bytes": _LARGEST_MESSAGE, "response_bytes": _LARGEST_MESSAGE,
        # An import or an initializer may take any time. Only failures to start count.
        "ready_ms": 2**32 - 1, "stop_ms": 100, "max_failures": 20, "backoff_ms": 1,
        "backoff_max_ms": 200,
    }
    if settings.max_tasks:
        keys["max_tasks"] = settings.max_tasks
    if settings.mem_mb:
        keys["mem_mb"] = settings.mem_mb
    return keys


def _make_supervisor(settings: Settings) -> Supervisor:
    path = [os.path.normpath(os.path.join(settings.cwd, entry)) for entry in settings.path
            if isinstance(entry, str)]
    setting = {"path": path, "argv": list(map(str, sys.argv)), "cwd": settings.cwd, "listed": {},
               "preload": settings.preload, "initializer": settings.initializer,
               "sandbox": settings.sandbox}
    keys = _keys(settings)
    if settings.sandbox:
        importables = _access.Importables(path, settings.preload)
        setting["listed"] = importables.listed
        keys |= {"sandbox": True, "network": settings.network, "write_paths": settings.write_paths,
                 "env": _manifest.interpreters_variables(),
                 "read_paths": [*_access.installed_paths(path), *importables.paths,
                                *settings.read_paths]}
        if len(_manifest.write(keys)) > _LONGEST_MANIFEST:
            fullest = max(importables.listed, key=lambda folder: len(importables.listed[folder]),
                          default="read_paths")
            raise ValueError(f"the paths that a sandbox may read take over 64 KiB, most of all "
                             f"those in {fullest}; move its modules into a package")
    with open(memfd_create("meshvisor-setting"), "wb") as enclosure:
        enclosure.write(marshal.dumps(setting))
        enclosure.flush()
        return Supervisor(os.fsencode(FOLDER), _manifest.write(keys), os.fsencode(sys.executable),
                          enclosure.fileno())


@dataclass(frozen=True)
class _Failure:
    """An outcome of many tasks, each of which gets an exception of its own."""

    make: Callable[[], BaseException]


def _broken_pool(why: str) -> BaseException:
    from concurrent.futures.process import BrokenProcessPool

    return BrokenProcessPool(f"the pool's processes cannot start: {why}")


def _unanswered(outcome: object) -> BaseException:
    if isinstance(outcome, _Failure):
        return outcome.make()
    return outcome if isinstance(outcome, BaseException) else CancelledError()


def _settle(future: Any) -> None:
    try:
        future.settle()
    except BaseException as error:  # a callback's SystemExit, or one from unpickling
        logging.getLogger("concurrent.futures").exception("exception settling %r", future)
        if not future.done():
            future.set_exception(error)


class Session:
    def __init__(self, settings: Settings) -> None:
        self.queue = Queue()
        self.broken: _Failure | None = None
        self._killed: _Failure | None = None
        self._limit_ms = settings.limit_ms
        self._load: Callable[..., Any] = _pickling.loads
        self._clean: Callable[[str], str] = str
        if settings.sandbox:
            from . import _plain

            self._load, self._clean = _plain.decode, _plain.printable
        self._supervisor = _make_supervisor(settings)
        if refusal := self.queue.open(self._supervisor, settings.workers, settings.limit_ms):
            self._supervisor.stop()
            raise error_for(*refusal)
        # A daemon, or an idle pool would keep the interpreter from exiting.
        self._collector = threading.Thread(target=self._collect, name="meshvisor", daemon=True)
        self._collector.start()

    def _collect(self) -> None:
        try:
            self._check_start()
            while future := self.queue.collect():
                _settle(future)
                del future
        finally:
            self.queue.close(...)
            self._supervisor.stop()

    def _check_start(self) -> None:
        """Starts the processes if they have been given up. The pool is broken if that fails."""
        if self.broken or not (refusal := self._supervisor.await_start()):
            return
        if isinstance(error := error_for(*refusal), Crashed):
            self.broken = _Failure(lambda: _broken_pool(error.message))
            self.queue.close(self.broken)

    def drain(self) -> None:
        """Takes no more tasks, and ends once those that it has are done."""
        self.queue.drain()

    def cancel_all(self) -> None:
        """Those that have not started are cancelled when this returns."""
        for future in self.queue.withdraw_all():
            future.cancel()

    def kill(self, why: str) -> None:
        """Cancels the tasks that wait, and ends those that run."""
        self.queue.drain()
        self.cancel_all()
        self._killed = _Failure(lambda: Crashed(why, started=True, signal=signal.SIGKILL))
        self.queue.close(self._killed)
        self._supervisor.stop()

    def disown(self) -> None:
        """In a forked child."""
        failure = _Failure(lambda: Disconnected(
            "the task belongs to the process that forked this one", started=True))
        self.queue.close(failure)
        while future := self.queue.collect():
            future.disown(failure.make())

    def join(self) -> None:
        if self._collector is not threading.current_thread():
            self._collector.join()

    def stream(self, call: bytes) -> Generator[Any, None, None]:
        """On a handle of its own, since the queue takes every reply as soon as it comes."""
        handle = self._supervisor.open(self._limit_ms)
        if not isinstance(handle, Handle):
            raise self._judged(error_for(*handle))
        try:
            handle.submit_stream(0, call, NO_TIMEOUT)
            del call
            while True:
                more, outcome = handle.wait()
                item, error = self._read_piece(outcome)
                if error is not None:
                    raise error
                if not more:
                    return
                yield item
        finally:
            handle.close()

    def _read_piece(self, outcome: bytes | Verdict) -> tuple[Any, BaseException | None]:
        if not isinstance(outcome, bytes):
            return self._read(self._killed or outcome)
        try:
            return self._read(from_bytes(outcome))
        except ValueError:
            return None, Failed("the worker's reply is damaged", started=True)

    def read(self, task: Task) -> tuple[Any, BaseException | None]:
        """The result of a task that has ended, or else its exception."""
        return self._read(task.outcome)

    def _read(self, outcome: Any) -> tuple[Any, BaseException | None]:
        try:
            if type(outcome) is not tuple:
                return None, _unanswered(outcome)
            if type(outcome[0]) is int:
                return None, self._judged(error_for(*outcome))
            if not outcome[0]:
                return self._load(outcome[1], buffers=outcome[2:]), None
            return None, self._raised(*outcome)
        except Exception as error:  # it cannot be unpickled
            return None, error

    def _raised(self, note: bytes, value: bytes, *buffers: bytearray) -> BaseException:
        text = self._clean(note.decode(errors="replace"))
        try:
            error: object = self._load(value, buffers=buffers)
        except Exception:
            error = None
        if not isinstance(error, BaseException):
            error = Failed(text.strip().rpartition("\n")[2], started=True)
        error.__cause__ = RemoteTraceback(text)
        return error

    def _judged(self, error: CallError) -> BaseException:
        if isinstance(error, NotRunning):
            self._check_start()
            return self.broken.make() if self.broken else error
        if isinstance(error, Failed) and error.result == _RESULT_TOO_LARGE:
            return TooLarge(error.message, started=True)
        if error.crash_id and (message := self._supervisor.explain(error.crash_id)):
            lines = message.decode(errors="replace").split("\n")
            theirs = "\n".join(line for line in lines if not line.startswith(_OUR_FRAME))
            return type(error)(theirs, error.started, error.signal, error.crash_id,
                               cause=error.cause)
        return error
