"""Values that a sandboxed pool may return, and what it means that one came back unchanged."""

import array
from random import Random
from typing import Any

import numpy

RECORD = numpy.dtype([("a", "u1"), (("title", "b"), ">f8", (2,)), ("c", [("d", "U2"), ("e", "S")])],
                     align=True)

KEYS = [None, True, 0, -2**63, 2**64, 7**9000, 1.5, float("-inf"), 1 - 2j, "", "k",
        '"[{\\\0\ud83d\ude00é😀', b"", b"\0\xff", (1, b"2"), frozenset({(1, 2)})]
LEAVES = [*KEYS, float("nan"), bytearray(b"ab"), bytearray(70_000), b"x" * 70_000,
          array.array("h", [1, -2]), {1, "a"},
          numpy.float32(1.5), numpy.str_(""), numpy.str_("é😀"), numpy.timedelta64(3, "25s"),
          numpy.zeros((0, 3)), numpy.zeros((3, 0)), numpy.array(5), numpy.arange(6).reshape(2, 3).T,
          numpy.arange(20_000, dtype=">u4"), numpy.array(["2020-01-01"], "M8[D]"),
          numpy.array([b"ab"]), numpy.ones(2, "c8"), numpy.ones(3, bool),
          numpy.ones(2, [("a", "u1"), ("b", "f8", (2,))]), numpy.zeros(2, RECORD)]
ERRORS = [KeyError((1, "a")), FileNotFoundError(2, "gone", "name"), BlockingIOError(11, "full", 3),
          UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), ImportError("no"), MemoryError(),
          UnicodeEncodeError("ascii", "é", 0, 1, "bad"), UnicodeTranslateError("é", 0, 1, "bad")]


def random_value(chance: Random, leaves: list[Any] = LEAVES, depth: int = 3) -> Any:
    kind = chance.choice([list, tuple, dict, set, None, None]) if depth else None
    if kind is None:
        return chance.choice(leaves)
    keys = chance.sample(KEYS, chance.randrange(4))
    if kind is set:
        return set(keys)
    items = [random_value(chance, leaves, depth - 1) for _ in keys]
    return dict(zip(keys, items)) if kind is dict else kind(items)


def same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, (numpy.ndarray, numpy.generic)):
        return bool(a.dtype == b.dtype and a.shape == b.shape and numpy.array_equal(a, b))
    if isinstance(a, Exception):
        return same(a.__reduce__()[1], b.__reduce__()[1])
    if type(a) in (list, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if type(a) is dict:
        return same(list(a.items()), list(b.items()))
    return bool(a == b or repr(a) == repr(b) == "nan")
