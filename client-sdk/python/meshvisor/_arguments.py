"""Checks on what callers pass, with messages that name the argument."""

import math
import operator
import os
import time
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer as Buffer
else:
    Buffer = Any  # the standard library has no name for it before Python 3.12

SocketPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Request: TypeAlias = bytes | memoryview  # a view is contiguous, and of single bytes

NO_TIMEOUT = -1
_LONGEST_TIMEOUT_SECONDS = (2**31 - 1) // 1000
_LONGEST_SOCKET_PATH = 107

__all__ = ["Buffer", "NO_TIMEOUT", "Request", "SocketPath", "Timer", "milliseconds",
           "program_name", "socket_path", "uint32", "view_of"]


def uint32(what: str, number: int) -> int:
    try:
        number = operator.index(number)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {type(number).__name__}") from None
    if not 0 <= number <= 0xFFFFFFFF:
        raise ValueError(f"{what} must be from 0 to 4294967295, not {number}")
    return number


def milliseconds(timeout: float | None) -> int:
    if timeout is None:
        return NO_TIMEOUT
    try:
        if 0 <= timeout <= _LONGEST_TIMEOUT_SECONDS:
            return math.ceil(timeout * 1000)
    except TypeError:
        raise TypeError(
            f"timeout must be a number of seconds or None, not {type(timeout).__name__}") from None
    if timeout == math.inf:
        return NO_TIMEOUT
    raise ValueError(
        f"timeout must be from 0 to {_LONGEST_TIMEOUT_SECONDS} seconds, or None, not {timeout}")


class Timer:
    """Spreads one timeout over several steps."""

    def __init__(self, timeout_ms: int) -> None:
        self._timeout_ms = timeout_ms
        self._start = time.monotonic()

    def left_ms(self) -> int:
        if self._timeout_ms == NO_TIMEOUT:
            return NO_TIMEOUT
        return max(0, self._timeout_ms - int((time.monotonic() - self._start) * 1000))


def view_of(data: Buffer) -> memoryview:
    try:
        return memoryview(data)
    except TypeError:
        hint = "; encode it first" if isinstance(data, str) else ""
        raise TypeError(
            f"data must be a bytes-like object, not {type(data).__name__}{hint}") from None


def _c_string(what: str, text: bytes) -> bytes:
    if not text or b"\0" in text:
        raise ValueError(f"{what} must not be empty or hold a NUL: {text!r}")
    return text


def program_name(name: str | os.PathLike[str]) -> bytes:
    """A name, or the absolute path of a folder."""
    if isinstance(name, os.PathLike):
        name = os.path.join(os.curdir, name)  # so that it has a slash
    if not isinstance(name, str):
        raise TypeError(f"name must be a str or a path, not {type(name).__name__}")
    encoded = _c_string("name", os.fsencode(name))
    if b"/" in encoded and not os.path.isabs(encoded):
        return os.path.join(os.getcwdb(), encoded)
    return encoded


def socket_path(socket: SocketPath | None) -> bytes | None:
    """Settled once, so that later connections ignore a change of folder or environment."""
    if socket is None:
        socket = os.environ.get("MESHVISOR_SOCKET")
        if not socket:
            return None
    path = _c_string("socket", os.fsencode(socket))
    if os.path.isabs(path):
        return path
    absolute = os.path.join(os.getcwdb(), path)
    return absolute if len(absolute) <= _LONGEST_SOCKET_PATH else path
