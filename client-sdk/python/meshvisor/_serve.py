"""Makes this process a worker."""

import faulthandler
import io
import os
import sys
from collections.abc import Callable, Generator, Iterable
from typing import NoReturn

from . import _native
from ._arguments import Buffer

_STATUS_FD = 3
_OWN_VARIABLES = (b"HOME", b"TMPDIR", b"MESHVISOR_NODE")


def serve(handler: Callable[[bytes], Buffer | Iterable[Buffer]]) -> NoReturn:
    """Answers a program's requests until its supervisor stops it.

    The handler returns the response, or yields it in pieces. An exception fails that call.
    """
    import traceback
    import types

    def answer(request: bytes) -> bytes | str:
        try:
            response = handler(request)
            if not isinstance(response, types.GeneratorType):
                return _bytes_of(response)
            emit_all(response, _bytes_of)
            return b""
        except BaseException as error:
            traceback.print_exc()
            why = "".join(traceback.format_exception_only(type(error), error)).strip()
            return why.encode(errors="backslashreplace").decode()

    if not callable(handler):
        raise TypeError(f"handler must be callable, not {type(handler).__name__}")
    become_worker(answer, lambda: None, is_for_pool=False)


def emit_all(items: Iterable[object], encode: Callable[[object], bytes]) -> None:
    """A generator whose pieces are no longer wanted is closed, so that it cleans up now."""
    try:
        for item in items:
            if not _native.emit(encode(item)):
                return
    finally:
        if isinstance(items, Generator):
            items.close()


def _bytes_of(piece: object) -> bytes:
    if type(piece) is bytes:
        return piece
    try:
        return memoryview(piece).tobytes()  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"a response must be a bytes-like object, not {type(piece).__name__}") from None


def become_worker(handler: Callable[..., object], set_up: Callable[[], None],
                  is_for_pool: bool) -> NoReturn:
    """`set_up` runs in each process that takes calls."""
    import gc

    def begin_process() -> None:
        _forget_the_template()
        faulthandler.register(_native.TRACEBACK_SIGNAL, _STATUS_FD, all_threads=False)
        set_up()

    # Their pipe would hold lines back, repeat them in each fork, and lose them in a crash.
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    gc.freeze()  # or each fork's first collection would copy every page
    _native.serve(handler, begin_process, is_for_pool)


def _forget_the_template() -> None:
    """`random` sees to itself."""
    for name in _OWN_VARIABLES:
        if (value := _native.getenv(name)) is not None:
            os.environb[name] = value
    if tempfile := sys.modules.get("tempfile"):
        setattr(tempfile, "tempdir", None)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
