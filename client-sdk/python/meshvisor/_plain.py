"""What a sandboxed pool sends back. Unpickling would run a worker's code in the caller.

A value is JSON, a NUL, and the bytes of its blobs in order. Large buffers follow as parts of the
message. Every JSON object is a tag, with one key that names a type.
"""

import array
import builtins
import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any

from ._errors import Failed
from ._native import LARGE_BUFFER
from ._plain_arrays import make_array

if TYPE_CHECKING:
    from ._native import Part

_DEEPEST = 400  # in brackets, of which a dict takes two
_MOST_DIGITS = 4300  # as Python has it by default
_KEYS_AT_ONCE = 16
# For putting keys into tables, in seconds of processor time. Honest keys take a hundredth of it.
_SPARE_TIME, _TIME_PER_BYTE = 0.25, 2e-6
_LITERALS = frozenset({type(None), bool, float, str})
_COLLECTIONS: dict[type, str] = {tuple: "tuple", set: "set", frozenset: "frozenset"}
_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
# As SystemExit would end the caller, these would end its loop or hang an await, or have it build
# something of a size that the worker has chosen.
_STEERING = (StopIteration, StopAsyncIteration, SyntaxError, BaseExceptionGroup)
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


def _builtin_error(name: str) -> type[Exception] | None:
    kind = getattr(builtins, name, None)
    is_error = isinstance(kind, type) and issubclass(kind, Exception)
    return kind if is_error and kind and not issubclass(kind, _STEERING) else None


def _check_depth(text: str) -> None:
    """The parser's own limit is the recursion limit, which may be more than the stack holds."""
    if text.count("[") + text.count("{") > _DEEPEST and _DEEPEST < max(
            accumulate(map(_STEPS.__getitem__, _NOT_BRACKETS.sub("", text))), default=0):
        raise ValueError("it is nested too deeply")


class _Encoder:
    def __init__(self) -> None:
        self.blobs: list[bytes] = []
        self.buffers: list[memoryview] = []

    def each(self, values: Iterable[object]) -> list[Any]:
        return [value if type(value) in _LITERALS else self.encode(value) for value in values]

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is int:
            return value if value.bit_length() <= 64 else {"int": hex(value)}
        if kind is list:
            return self.each(value)
        if kind in _COLLECTIONS:
            return {_COLLECTIONS[kind]: self.each(value)}
        if kind is dict:
            return {"dict": self.each(chain.from_iterable(value.items()))}
        if kind is bytes or kind is memoryview:
            self.blobs.append(bytes(value))
            return {"bytes": len(self.blobs[-1])}
        return value if kind in _LITERALS else self._encode_rare(value, kind)

    def _encode_rare(self, value: Any, kind: type) -> Any:
        numpy = sys.modules.get("numpy")
        if kind is bytearray:
            return self._buffer(memoryview(value))
        if kind is complex:
            return {"complex": [value.real, value.imag]}
        if kind is array.array:
            return {"array": [value.typecode, self._buffer(memoryview(value.tobytes()))]}
        if numpy and (kind is numpy.ndarray or isinstance(value, numpy.generic)) \
                and not value.dtype.hasobject:
            return self._encode_numpy(numpy, numpy.asarray(value), kind is not numpy.ndarray)
        if kind is Failed:
            return {"failed": value.message}
        if _builtin_error(kind.__name__) is kind:
            return {"error": [kind.__name__, *self.each(value.__reduce__()[1])]}
        raise TypeError(
            "a sandboxed pool returns only builtin scalars and containers, buffers and NumPy "
            f"arrays without objects, and not {kind.__module__}.{kind.__qualname__}")

    def _encode_numpy(self, numpy: Any, value: Any, is_scalar: bool) -> Any:
        try:
            description = self.encode(numpy.lib.format.dtype_to_descr(value.dtype))
        except ValueError:
            raise TypeError("a sandboxed pool returns no array whose fields overlap or are out of "
                            "order; see numpy.lib.recfunctions.repack_fields") from None
        flat = numpy.ascontiguousarray(value).reshape(-1)
        data = self._buffer(memoryview(flat.view("u1") if flat.nbytes else b""))
        return {"numpy": [description, list(value.shape), data, is_scalar]}

    def _buffer(self, view: memoryview) -> Any:
        if view.nbytes < LARGE_BUFFER:
            return {"bytearray": self.encode(view)}
        self.buffers.append(view)
        return {"buffer": None}


def encode(value: object) -> "tuple[Part, ...]":
    encoder = _Encoder()
    try:
        text = json.dumps(encoder.encode(value), ensure_ascii=False, check_circular=False)
        _check_depth(text)
    except (RecursionError, ValueError) as error:
        raise ValueError("a sandboxed pool's result must not contain itself, or be nested more "
                         f"than {_DEEPEST // 2} deep") from error
    return [text.encode(errors="surrogatepass"), b"\0", *encoder.blobs], *encoder.buffers


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError(f"it has {type(value).__name__} in place of {kind.__name__}")
    return value


def _short_int(digits: str) -> int:
    """Decimal digits take quadratic time."""
    if len(digits) > _MOST_DIGITS:
        raise ValueError("it has too long a number")
    return int(digits)


def _error(name: str, *args: object) -> Exception:
    if not (kind := _builtin_error(name)):
        raise ValueError("it names no builtin exception")
    error = kind(*args)
    # To print it, Python 3.11 would read memory at that offset.
    if isinstance(error, UnicodeError) and getattr(error, "start", 0) < 0:
        raise ValueError("it has an error before the start of a text")
    return error


# Each takes the members of a list.
_MAKERS: dict[str, Callable[[list[Any]], object]] = {
    "tuple": tuple,
    "complex": lambda items: complex(*(_expect(float, item) for item in items)),
    "array": lambda items: array.array(items[0], _expect(bytearray, items[1])),
    "numpy": lambda items: make_array(*items),
    "error": lambda items: _error(*items),
}


class _Decoder:
    """A blob or buffer is used once, so that the result is never much larger than the message."""

    def __init__(self, data: bytes, start: int, buffers: Sequence[bytearray]) -> None:
        self._data, self._at, self._buffers = data, start, list(reversed(buffers))
        self._time_left = _SPARE_TIME + _TIME_PER_BYTE * len(data)

    def _batches(self, keys: list[Any]) -> Iterator[list[Any]]:
        """Keys can be chosen to take quadratic time, even with hashes that all differ."""
        before = time.thread_time()
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            yield keys[start:start + _KEYS_AT_ONCE]
            now = time.thread_time()
            # One long pause may be the garbage collector's, and is not the keys' fault.
            self._time_left -= min(now - before, _SPARE_TIME / 4)
            before = now
            if self._time_left < 0:
                raise ValueError("too many of its keys collide")

    def _timed(self, keys: list[Any]) -> Iterable[Any]:
        return chain.from_iterable(self._batches(keys))

    def _keys(self, keys: list[Any]) -> Iterable[Any]:
        return keys if len(keys) <= _KEYS_AT_ONCE else self._timed(keys)

    def _make(self, tag: str, items: list[Any]) -> object:
        if tag == "dict":
            return dict(zip(self._keys(items[::2]), items[1::2], strict=True))
        if tag == "set":
            return set(self._keys(items))
        if tag == "frozenset":  # even small ones, whose costs multiply when they are nested
            return frozenset(self._timed(items))
        return _MAKERS[tag](items)

    def untag(self, tagged: dict[str, Any]) -> object:
        [(tag, content)] = tagged.items()
        if tag == "bytes":
            start, self._at = self._at, self._at + _expect(int, content)
            if not start <= self._at <= len(self._data):
                raise ValueError("a blob is missing")
            return self._data[start:self._at]
        if tag == "buffer":
            return self._buffers.pop()
        if tag == "bytearray":
            return bytearray(_expect(bytes, content))
        if tag == "int":
            return int(content, 16)
        if tag == "failed":
            return Failed(printable(_expect(str, content)), started=True)
        return self._make(tag, _expect(list, content))


def decode(data: bytes, *, buffers: Sequence[bytearray]) -> Any:
    """The bytes may be anything."""
    try:
        end = data.index(b"\0")
        text = data[:end].decode(errors="surrogatepass")
        _check_depth(text)
        is_limited = 0 < sys.get_int_max_str_digits() <= _MOST_DIGITS
        return json.loads(text, object_hook=_Decoder(data, end + 1, buffers).untag,
                          parse_int=None if is_limited else _short_int)
    except Exception as error:
        why = printable(str(error)[:200])
    raise Failed(f"the worker's reply is not plain data: {why}", started=True)


def printable(text: str) -> str:
    """Escapes what would steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
                  lambda found: ascii(found[0])[1:-1], text)
