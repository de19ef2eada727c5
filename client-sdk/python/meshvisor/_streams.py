"""Streams. Each borrows a handle for as long as it lasts, and is read only as fast as it is used.

A piece is bytes. The end is the response, which counts as a last piece if it has any bytes.
"""

from collections.abc import Generator

from ._errors import Verdict, error_for
from ._handles import Pool
from ._native import Handle


def data_of(outcome: bytes | Verdict) -> bytes:
    if isinstance(outcome, tuple):
        raise error_for(*outcome)
    return outcome


def read(handle: Handle, arg: int, data: bytes, timeout_ms: int) -> Generator[bytes, None, None]:
    call_id = handle.submit_stream(arg, data, timeout_ms)
    del data
    try:
        more = True
        while more:
            more, outcome = handle.wait()
            if (piece := data_of(outcome)) or more:
                yield piece
    finally:
        if not handle.is_closed():  # it may be collected before we are
            handle.cancel(call_id)


def stream(pool: Pool, arg: int, data: bytes, timeout_ms: int) -> Generator[bytes, None, None]:
    handle, timeout_ms = pool.take(timeout_ms)
    try:
        yield from read(handle, arg, data, timeout_ms)
    finally:
        if not handle.is_closed():
            pool.put(handle)
