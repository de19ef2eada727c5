"""Pickles what a worker cannot import, so that it behaves there as it would in a fork.

cloudpickle does most of that. But it gives each function its own copy of its globals, and resets a
class each time that it arrives, whereas an initializer sets both for the tasks that follow. Here
the functions of `__main__` share a namespace in a worker, and `_Follower` says when a name changes.
"""

import functools
import pickle
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import cloudpickle  # type: ignore[import]

IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes, range})
CACHED_FUNCTION = type(functools.cache(len))
_ABSENT = object()

# A copy of one would repeat the caller's random numbers, or not be recognised by its module.
_SINGLETONS = [("random", "_inst"), ("numpy.random.mtrand", "_rand"),
               *(("dataclasses", name) for name in
                 ("MISSING", "KW_ONLY", "_FIELD", "_FIELD_CLASSVAR", "_FIELD_INITVAR"))]
_SINGLETONS_MODULES = {module for module, _ in _SINGLETONS}


def is_importable(value: Any) -> bool:
    found = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value and not cloudpickle.list_registry_pickle_by_value()


def _main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _look_up(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _cache_again(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _with_authkey(key: bytes, make: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    import_module("multiprocessing").current_process().authkey = key
    return make(*args)


def _reduce_for_multiprocessing(value: Any) -> Any:
    """Pickle alone would send a connection as the bare number of its descriptor."""
    connection = import_module("multiprocessing.connection")
    managers = sys.modules.get("multiprocessing.managers")
    if isinstance(value, connection.Connection):
        reduced = connection.reduce_connection(value)
    elif managers and isinstance(value, managers.BaseProxy):
        reduced = value.__reduce__()
    else:
        return NotImplemented
    key = bytes(import_module("multiprocessing").current_process().authkey)
    return _with_authkey, (key, *reduced)


def _reduce_rarity(value: Any) -> Any:
    """Objects of the standard library that cloudpickle gets wrong, or cannot do."""
    kind = type(value)
    if kind.__module__ in _SINGLETONS_MODULES:
        for module, name in _SINGLETONS:
            if getattr(sys.modules.get(module), name, _ABSENT) is value:
                return _look_up, (module, name)
    if kind is CACHED_FUNCTION and not is_importable(value):
        return _cache_again, (value.__wrapped__, value.cache_parameters())
    if kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    if kind is WeakKeyDictionary:  # as in a function with singledispatch
        return kind, (dict(value),)
    if kind.__module__ in ("multiprocessing.connection", "multiprocessing.managers"):
        return _reduce_for_multiprocessing(value)
    return NotImplemented


class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            return _reduce_rarity(value)
        if isinstance(value, type) and NamedTuple in vars(value).get("__orig_bases__", ()):
            make, (metaclass, name, _, *more), *rest = reduced
            return make, (metaclass, name, value.__bases__, *more), *rest
        return reduced


class _MainGlobals:
    def __reduce__(self) -> tuple[Any, ...]:
        return _main_globals, ()


class CallPickler(Pickler):
    """For the way to a worker. On the way back, the caller's names must not be touched."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or len(reduced) < 6:
            return reduced
        make, args, state, _, _, set_state = reduced
        if isinstance(value, FunctionType) and value.__globals__ is _main_globals():
            args = args[0], _MainGlobals(), *args[2:]
            return make, args, (set_state, state), None, None, _set_function_state
        if isinstance(value, type) and _main_globals().get(value.__qualname__) is value:
            return _make_class, (make, args), (set_state, state), None, None, _set_class_state
        return reduced


# The rest runs in a worker.


def _fingerprint(value: object) -> int | None:
    """Of data that a task could change in place."""
    if type(value) in IMMUTABLE or isinstance(value, (FunctionType, ModuleType, type)):
        return None
    try:
        return hash(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    except Exception:
        return None


class _Follower:
    """A name takes each new value of the caller's, until this process assigns it."""

    def __init__(self, namespace: Mapping[str, object]) -> None:
        self._given: dict[str, tuple[object, int | None]] = {
            name: (value, None) for name, value in namespace.items()}

    def news(self, namespace: Mapping[str, object], offered: dict[str, Any]) -> dict[str, Any]:
        """The caller of this assigns them."""
        news = {}
        for name, value in offered.items():
            given, known = self._given.get(name, (_ABSENT, None))
            if namespace.get(name, _ABSENT) is not given:
                continue
            if (fingerprint := _fingerprint(value)) is None or fingerprint != known:
                news[name] = value
                self._given[name] = value, fingerprint
        return news


_of_main = _Follower({})
_of_classes: "WeakKeyDictionary[type, _Follower]" = WeakKeyDictionary()
arrivals = 0  # of functions of __main__, each of which may have changed its globals


def _set_function_state(function: FunctionType, given: tuple[Any, Any]) -> None:
    global arrivals
    set_state, (attributes, slots) = given
    slots["__globals__"] = _of_main.news(_main_globals(), slots["__globals__"])
    set_state(function, (attributes, slots))
    arrivals += 1


def _make_class(make: Callable[..., type], args: tuple[Any, ...]) -> type:
    """Under its name, so that its instances can go back by that name."""
    made = make(*args)
    _main_globals().update(_of_main.news(_main_globals(), {made.__name__: made}))
    return made


def _set_class_state(made: type, given: tuple[Any, Any]) -> None:
    set_state, (attributes, slots) = given
    if made not in _of_classes:
        _of_classes[made] = _Follower(vars(made))
    set_state(made, (_of_classes[made].news(vars(made), attributes), slots))
