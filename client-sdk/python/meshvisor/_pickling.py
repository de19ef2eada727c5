"""How functions, arguments and results are pickled.

What a worker cannot import travels by value, through cloudpickle. That gives each function its own
copy of its globals. But an initializer in `__main__` sets globals for the tasks, so here all the
functions of `__main__` share one namespace in a worker, as they would in a fork.
"""

import copy
import operator
import pickle
import sys
from collections.abc import Callable, Iterator
from pickle import PickleBuffer, loads
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import cloudpickle  # type: ignore[import]

from ._native import LARGE_BUFFER, is_simple

if TYPE_CHECKING:
    from ._native import Part

__all__ = ["FunctionCache", "dump_arguments", "dump_error", "dump_initializer", "dump_result",
           "load_function", "load_initializer", "loads"]

_PROTOCOL = 5
_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes, range, CodeType})
_MOST_CACHED = 32
_ABSENT = object()


# The caller's side


class _MainGlobals:
    def __reduce__(self) -> tuple[Any, ...]:
        return _main_globals, ()


class _CallPickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            return reduced
        if isinstance(value, FunctionType) and value.__globals__ is _main_globals():
            make, (code, _, *more), state, _, _, set_state = reduced
            return (make, (code, _MainGlobals(), *more), (set_state, state), None, None,
                    _set_function_state)
        if isinstance(value, type) and _main_globals().get(value.__qualname__) is value:
            return _make_class, reduced[:2], *reduced[2:]
        return reduced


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
    _CallPickler(SimpleNamespace(write=pieces.append), protocol=_PROTOCOL).dump(value)
    return b"".join(pieces)


def dump_arguments(call: tuple[tuple[Any, ...], dict[str, Any]]) -> "tuple[Part, ...]":
    return (pickle.dumps(call, _PROTOCOL),) if is_simple(call) else _dump(call, _CallPickler)


def dump_initializer(initializer: Callable[..., object], args: tuple[Any, ...]) -> bytes:
    return _dumps((initializer, args))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_importable(value: Any) -> bool:
    found = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value and not cloudpickle.list_registry_pickle_by_value()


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
    if type(value) in _IMMUTABLE:
        return True
    if isinstance(value, ModuleType):
        return value.__name__ in sys.modules and not cloudpickle.list_registry_pickle_by_value()
    if isinstance(value, tuple):
        return type(value) is tuple and all(_cannot_change(item, sights) for item in value)
    if isinstance(value, (FunctionType, BuiltinFunctionType, type)) and _is_importable(value):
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

_shipped: dict[str, object] = {}  # what the caller last gave each global of __main__
_pinned: set[str] = set()  # those that came with the initializer, which may have filled them
_latest: tuple[bytes | None, Any] = None, None


def _main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _takes(name: str, value: object) -> bool:
    """Whether a global follows the caller's. One that this process has assigned is its own."""
    if name in _pinned or _main_globals().get(name, _ABSENT) is not _shipped.get(name, _ABSENT):
        return False
    _shipped[name] = value
    return True


def _set_function_state(function: FunctionType, given: tuple[Any, Any]) -> None:
    global _latest
    set_state, (attributes, slots) = given
    slots["__globals__"] = {name: value for name, value in slots["__globals__"].items()
                            if _takes(name, value)}
    set_state(function, (attributes, slots))
    _latest = None, None  # its globals may be other now


def _make_class(make: Callable[..., type], args: tuple[Any, ...]) -> type:
    """Under its name, so that its instances can go back by that name."""
    made = make(*args)
    if _takes(made.__name__, made):
        _main_globals()[made.__name__] = made
    return made


def load_initializer(pickled: bytes) -> Any:
    loaded = loads(pickled)
    _pinned.update(_shipped)
    return loaded


def load_function(pickled: bytes) -> Any:
    global _latest
    if pickled == _latest[0]:
        return _latest[1]
    function = loads(pickled)
    # Any other callable has state, which one task must not leave to the next.
    if isinstance(function, BuiltinFunctionType) and isinstance(function.__self__, ModuleType) \
            or isinstance(function, FunctionType) and not function.__closure__:
        _latest = pickled, function
    return function


def dump_result(value: object) -> "tuple[Part, ...]":
    """By name where that works, since a class that came back by value would be redefined."""
    if is_simple(value):
        return (pickle.dumps(value, _PROTOCOL),)
    try:
        return _dump(value, pickle.Pickler)
    except (pickle.PicklingError, AttributeError, TypeError):
        return _dump(value, cloudpickle.CloudPickler)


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
