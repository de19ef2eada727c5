"""How functions, arguments, results and exceptions become the parts of a message."""

import copy
import operator
import pickle
import sys
from collections.abc import Callable, Iterator
from pickle import PickleBuffer, loads
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import cloudpickle  # type: ignore[import]

from . import _by_value
from ._by_value import CACHED_FUNCTION, IMMUTABLE, CallPickler, is_importable
from ._native import LARGE_BUFFER, is_simple

if TYPE_CHECKING:
    from ._native import Part

__all__ = ["FunctionCache", "dump_arguments", "dump_error", "dump_initializer", "dump_result",
           "load_function", "loads"]

_PROTOCOL = 5
_MOST_CACHED = 32


# The caller's side


def _dump(value: object, pickler: Callable[..., pickle.Pickler]) -> "tuple[Part, ...]":
    """Large bytes and buffers are not copied."""
    pieces: list[bytes] = []
    buffers: list[memoryview] = []

    def keeps_in_band(buffer: PickleBuffer) -> bool:
        if (view := buffer.raw()).nbytes < LARGE_BUFFER:
            return True
        buffers.append(view)
        return False

    file = SimpleNamespace(write=lambda piece: pieces.append(bytes(piece)))
    pickler(file, protocol=_PROTOCOL, buffer_callback=keeps_in_band).dump(value)
    return pieces, *buffers


def _dumps(value: object) -> bytes:
    pieces: list[bytes] = []
    CallPickler(SimpleNamespace(write=pieces.append), protocol=_PROTOCOL).dump(value)
    return b"".join(pieces)


def dump_arguments(call: tuple[tuple[Any, ...], dict[str, Any]]) -> "tuple[Part, ...]":
    return (pickle.dumps(call, _PROTOCOL),) if is_simple(call) else _dump(call, CallPickler)


def dump_initializer(initializer: Callable[..., object], args: tuple[Any, ...]) -> bytes:
    return _dumps((initializer, args))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class _Sight:
    """All that a function's pickle depends on, as it was at one time."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._names = tuple(set(_names_in(function.__code__)))
        self.values = self._look()

    def _look(self) -> list[Any]:
        function = self._function
        values = [function.__code__, function.__defaults__,
                  *map(function.__globals__.get, self._names)]
        if function.__closure__ or function.__kwdefaults__ or function.__dict__:
            values += [cell.cell_contents for cell in function.__closure__ or ()]
            values += [*(function.__kwdefaults__ or {}).values(), *function.__dict__.values()]
        return values

    def still_holds(self) -> bool:
        values = self._look()
        return len(values) == len(self.values) and all(map(operator.is_, values, self.values))


def _cannot_change(value: object, sights: dict[FunctionType, _Sight]) -> bool:
    """But for what the sights, which this adds to, would show."""
    if type(value) in IMMUTABLE or type(value) is CodeType:
        return True
    if isinstance(value, ModuleType):
        return value.__name__ in sys.modules and not cloudpickle.list_registry_pickle_by_value()
    if isinstance(value, tuple):
        return type(value) is tuple and all(_cannot_change(item, sights) for item in value)
    if isinstance(value, (FunctionType, BuiltinFunctionType, type)) and is_importable(value):
        return True
    if not isinstance(value, FunctionType):
        return False
    if value in sights:
        return True
    sights[value] = _Sight(value)
    return all(_cannot_change(item, sights) for item in sights[value].values)


class FunctionCache:
    """Pickling a function by value takes longer than a call, so it is done only after a change."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[object, bytes, list[_Sight]]] = {}

    def dump(self, function: object) -> bytes:
        try:
            _, pickled, sights = self._entries[id(function)]
            for sight in sights:
                if not sight.still_holds():
                    break
            else:
                return pickled
        except (KeyError, ValueError):  # the second is an empty cell
            pass
        return self._dump_afresh(function)

    def _dump_afresh(self, function: object) -> bytes:
        sights: dict[FunctionType, _Sight] = {}
        try:
            can_keep = _cannot_change(function, sights)
        except (ValueError, RecursionError):
            can_keep = False
        pickled = _dumps(function)
        if len(self._entries) >= _MOST_CACHED:
            self._entries.clear()
        if can_keep and len(pickled) < LARGE_BUFFER:
            self._entries[id(function)] = function, pickled, list(sights.values())
        return pickled


# A worker's side

_latest: tuple[bytes | None, int, Any] = None, 0, None


def load_function(pickled: bytes) -> Any:
    global _latest
    if pickled == _latest[0] and _by_value.arrivals == _latest[1]:
        return _latest[2]
    function = loads(pickled)
    # Any other callable has state, which one task must not leave to the next.
    bare = getattr(function, "__wrapped__") if type(function) is CACHED_FUNCTION else function
    if (isinstance(bare, BuiltinFunctionType) and isinstance(bare.__self__, ModuleType)
            or isinstance(bare, FunctionType) and not bare.__closure__):
        _latest = pickled, _by_value.arrivals, function
    return function


def dump_result(value: object) -> "tuple[Part, ...]":
    """By name where that works, since a class that came back by value would be redefined."""
    if is_simple(value):
        return (pickle.dumps(value, _PROTOCOL),)
    try:
        return _dump(value, pickle.Pickler)
    except (pickle.PicklingError, AttributeError, TypeError):
        return _dump(value, _by_value.Pickler)


class _Husk:
    """An exception whose __init__ does not take its own args. It is rebuilt without that."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_error, (type(self._error), self._error.args, vars(self._error))


def _rebuild_error(kind: type[BaseException], args: tuple[Any, ...],
                   attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


def dump_error(error: BaseException) -> "tuple[Part, ...]":
    try:
        is_sound = str(copy.copy(error)) == str(error)
    except Exception:
        is_sound = False
    return dump_result(error if is_sound else _Husk(error))
