"""A pool's side in its processes.

A call is the message (function, arguments, *buffers). Its reply is (note, value, *buffers), where
the note is empty after a success. Otherwise it is the traceback. A stream's call has no
function, and its first argument is the pickled one. Each item is a piece, in the form of a reply.

A failure to start ends the process. A reply could not say so, since a task can forge any reply.
"""

import contextlib
import importlib
import os
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from . import _native, _pickling
from ._errors import Failed
from ._serve import become_worker, emit_all

if TYPE_CHECKING:
    from ._native import Part

Encoder = Callable[[object], "tuple[Part, ...]"]


def _traceback_of(error: BaseException) -> bytes:
    """Without our own frame."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    return "".join(lines).encode(errors="backslashreplace")


class _Worker:
    def __init__(self, setting: dict[str, Any]) -> None:
        self._setting = setting
        self._encode: Encoder = _pickling.dump_result
        self._encode_error: Callable[[BaseException], tuple[Part, ...]] = _pickling.dump_error
        if setting["sandbox"]:
            from . import _plain

            self._encode = self._encode_error = _plain.encode

    def initialize(self) -> None:
        if pickled := self._setting.pop("initializer"):
            initializer, args = _pickling.loads(pickled)
            initializer(*args)

    def answer(self, function: bytes, call: bytes, *buffers: bytearray) -> "tuple[Part, ...]":
        try:
            if not function:
                (function, *args), kwargs = _pickling.loads(call, buffers=buffers)
                emit_all(_pickling.load_function(function)(*args, **kwargs), self._piece_of)
                return b"", *self._encode(None)
            run = _pickling.load_function(function)
            args, kwargs = _pickling.loads(call, buffers=buffers)
            return b"", *self._encode(run(*args, **kwargs))
        except BaseException as error:
            return _traceback_of(error), *self._describe(error)

    def _piece_of(self, item: object) -> bytes:
        return _native.to_bytes((b"", *self._encode(item)))

    def _describe(self, error: BaseException) -> "tuple[Part, ...]":
        try:
            return self._encode_error(error)
        except Exception:
            summary = "".join(traceback.format_exception_only(type(error), error)).strip()
            return self._encode_error(Failed(summary, started=True))


def work(setting: dict[str, Any]) -> NoReturn:
    with contextlib.suppress(OSError):  # it may have been removed
        os.chdir(setting["cwd"])
    worker = _Worker(setting)
    for name in setting["preload"]:
        importlib.import_module(name)
    become_worker(worker.answer, worker.initialize, is_for_pool=True)
