"""The extension in ../native. Its native.h says what verdicts and messages are."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from _typeshed import ReadableBuffer

from ._errors import Verdict

Part: TypeAlias = bytes | memoryview | list[bytes]

LARGE_BUFFER: int
MAX_CALLS: int
SLICE_BYTES: int
TRACEBACK_SIGNAL: int

def open(socket: bytes | None, name: bytes, timeout_ms: int, /) -> Handle | Verdict: ...

class Handle:
    """A mesh_client. An op of -1 is a request. Closing it gives up its calls."""

    def run(self, op: int, arg: int, data: ReadableBuffer, timeout_ms: int,
            /) -> bytes | int | Verdict: ...
    def submit(self, op: int, arg: int, data: ReadableBuffer, timeout_ms: int, /) -> int: ...
    def submit_stream(self, arg: int, data: ReadableBuffer, timeout_ms: int, /) -> int: ...
    def next(self) -> tuple[int, int, bytes | Response | Verdict, bool] | None:
        """A call's id, result, response or verdict, and whether that is a piece. No waiting."""
    def wait(self) -> tuple[bool, bytes | Verdict]:
        """For a handle with one call: whether this is a piece, and the bytes or the verdict."""
    def cancel(self, call_id: int, /) -> None: ...
    def is_queued(self, call_id: int, /) -> bool:
        """Whether it is on a task page that no node has taken."""
    def stage_slice(self, data: ReadableBuffer, start: int, /) -> bool:
        """Copies the next slice ahead of a submit, which then copies nothing. False if it cannot.

        A handle has room for one such request, until unstage."""
    def unstage(self) -> None: ...
    def fileno(self) -> int:
        """From then on the handle is an event loop's, and takes replies only by next."""
    def socket(self) -> bytes: ...
    def is_closed(self) -> bool: ...
    def close(self) -> None: ...

class Response:
    """One of over LARGE_BUFFER bytes. It must not be read once its call has been cancelled, which
    is what frees it; nor a piece after the handle's next reply."""

    def length(self) -> int: ...
    def copy_slice(self) -> bytes | None:
        """Returns all of it, after the last slice."""

def prefer_daemon(path: bytes, /) -> None: ...
def share(folder: bytes, /) -> Supervisor: ...

class Supervisor:
    """A private one. Its worker can read the file `enclosure`."""

    def __init__(self, folder: bytes, manifest: bytes, executable: bytes, enclosure: int,
                 /) -> None: ...
    def await_start(self) -> Verdict | None: ...
    def open(self, limit_ms: int, /) -> Handle | Verdict: ...
    def explain(self, crash_id: int, /) -> bytes | None: ...
    def stop(self) -> None: ...

class Task:
    def __init__(self, message_or_failure: tuple[Part, ...] | BaseException, /) -> None: ...
    @property
    def outcome(self) -> Any:
        """None until it has ended. Then a message, a verdict, an exception, or ... if withdrawn."""

class Queue:
    def open(self, supervisor: Supervisor, nodes: int, limit_ms: int, /) -> Verdict | None: ...
    def add(self, task: Task, owner: object, /) -> bool:
        """False once it drains."""
    def collect(self) -> Any:
        """Waits for a task to end, and returns its owner. None once it has drained."""
    def help(self, task: Task, timeout_ms: int, /) -> bool:
        """May wait for it to end. True if the caller, not the collector, must settle its owner."""
    def hand_back(self, task: Task, owner: object, /) -> None:
        """Undoes that True."""
    def has_started(self, task: Task, /) -> bool: ...
    def withdraw(self, task: Task, /) -> bool: ...
    def withdraw_all(self) -> list[Any]:
        """Returns their owners."""
    def drain(self) -> None: ...
    def is_draining(self) -> bool: ...
    def close(self, outcome: object, /) -> None:
        """Gives every task that has not ended this outcome."""

def to_bytes(message: tuple[Part, ...], /) -> bytes: ...
def from_bytes(packed: bytes, /) -> tuple[Any, ...]: ...
def is_simple(value: object, /) -> bool:
    """Whether it is small, and made only of builtin scalars, tuples, lists and dicts."""

def serve(handler: Callable[..., object], on_begin: Callable[[], None], is_for_pool: bool,
          /) -> NoReturn:
    """The handler of a pool takes and returns a message. Any other takes bytes, and returns a part
    or the reason for a failure."""

def emit(piece: bytes, /) -> bool:
    """Within such a handler: mesh_ctx_emit."""

def memfd_create(name: str, /) -> int: ...
def getenv(name: bytes, /) -> bytes | None: ...
