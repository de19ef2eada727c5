"""Fuzzes the decoder of a sandboxed pool's replies:  reply_fuzzer.py [SECONDS]

Without SECONDS it makes a short run, which is the same every time. SEED, in the environment,
chooses another. Each case encodes a value, which must decode to its equal. Then it changes the
reply's JSON tree, its blobs or its bytes. That must decode to plain data which is safe to print, or
raise Failed, in bounded memory and time and with no import, warning or other deed.
"""

import array
import builtins
import contextlib
import copy
import json
import mmap
import os
import resource
import signal
import sys
import time
import tracemalloc
import warnings
from collections import Counter
from collections.abc import Iterator
from random import Random
from typing import Any

import numpy

from meshvisor import Failed, _native, _plain
from plain_values import ERRORS, LEAVES, random_value, same

SHORT_RUN = 1200  # cases
HANG_SECONDS = 5  # of processor time, for a case that takes a millisecond
MOST_GROWTH, FIXED_BYTES = 200, 256 * 1024  # of the decoder's memory, over the reply's size
HARMLESS_EVENTS = {"array.__new__", "builtins.id", "object.__getattr__"}

SCALARS = {type(None), bool, int, float, complex, str, bytes, bytearray, array.array}
TAGS = ["tuple", "set", "frozenset", "dict", "complex", "array", "numpy", "error", "bytes",
        "bytearray", "buffer", "int", "failed"]
NUMBERS = [0, 1, 2, 3, 4, 8, 16, -1, -8, 1000, *(sign * 2**bits + step for bits in (30, 31, 32, 63)
                                                 for sign in (1, -1) for step in (-1, 0, 1, 8))]
UNITS = ["Y", "W", "D", "s", "ns", "as", "generic"]
SCRAPS = [b'"', b"\\", b"[", b"]", b"{", b"}", b",", b":", b"-", b"9", b"e9", b"\0", b"\xff",
          b"\\u0000", b"NaN", b"[" * 2000, b'"]",[' * 2000]
SEEDS = [*LEAVES, *ERRORS, Failed("why")]


def type_name(chance: Random) -> str:
    """In NumPy's notation, or near it."""
    number, unit = chance.choice(NUMBERS), chance.choice(UNITS)
    kind = chance.choice("biufcSUVOaT?")
    name = chance.choice(["", "<", ">", "|"]) + chance.choice([
        kind, f"{kind}{number}", f"{kind}{number}", f"{number}{kind}", f"({number},){kind}1",
        f"m8[{number}{unit}]", f"M8[{number}{unit}]", f"M8[{unit}/{number}]", "M8"])
    return f"{name},{type_name(chance)}" if chance.random() < 0.1 else name


def description(chance: Random, depth: int = 2) -> Any:
    if not depth or chance.random() < 0.6:
        return type_name(chance)
    return [{"tuple": [name, description(chance, depth - 1),
                       *[{"tuple": chance.sample(NUMBERS[:12], 2)}] * chance.randrange(2)]}
            for name in chance.sample(["a", "b", "c", ""], chance.randrange(4))]


def random_node(chance: Random) -> Any:
    number = chance.choice(NUMBERS)
    room = {"bytearray": {"bytes": chance.choice(NUMBERS[:7])}}
    return chance.choice([
        lambda: number, lambda: float(number), lambda: chance.choice([None, True, "", [], {}]),
        lambda: chance.choice(dir(builtins)), lambda: chance.choice(array.typecodes),
        lambda: description(chance), lambda: {chance.choice(TAGS): number}, lambda: room,
        lambda: {"numpy": [description(chance), chance.sample(NUMBERS[:4], chance.randrange(3)),
                           room, chance.random() < 0.5]},
    ])()


def places(node: Any) -> Iterator[tuple[Any, Any]]:
    """Each container in a tree, with each of its keys."""
    if isinstance(node, (list, dict)):
        for key in range(len(node)) if isinstance(node, list) else node:
            yield node, key
            yield from places(node[key])


def change_tree(chance: Random, root: list[Any]) -> None:
    everywhere = list(places(root))
    (parent, key), (donor, donors_key) = chance.choices(everywhere, k=2)
    node, action = parent[key], chance.randrange(8)
    if action == 0:
        parent[key] = copy.deepcopy(donor[donors_key])
    elif action == 1:
        parent[key] = {chance.choice(TAGS): chance.choice([node, [node], [node, node]])}
    elif action == 2 and isinstance(node, list):
        node[chance.randrange(len(node) + 1):] = [random_node(chance)] * chance.choice([0, 1, 70])
    elif action == 3 and isinstance(node, dict) and node:
        node[chance.choice(TAGS)] = node.popitem()[1]
    elif action > 3 and type(node) is int:
        # Both of a pair, as a span has.
        start = chance.choice(NUMBERS)
        parent[key] = start
        if action > 5 and isinstance(parent, list):
            parent[key + 1:key + 2] = [start + 1]
    else:
        parent[key] = random_node(chance)


def change_bytes(chance: Random, data: bytes) -> bytes:
    at = chance.randrange(min(len(data), 400) + 1)
    return data[:at] + chance.choice([*SCRAPS, b""]) + data[at + chance.randrange(3):]


def forge(chance: Random, honest: tuple[Any, ...]) -> bytes:
    """A whole message, as it would lie on a page."""
    (text, _, *blobs), *buffers = honest
    root = [json.loads(text.decode(errors="surrogatepass"))]
    for _ in range(chance.randrange(4)):
        change_tree(chance, root)
    blob = b"".join(blobs) if chance.random() < 0.7 else b""
    data = json.dumps(root[0]).encode() + b"\0" + blob + chance.randbytes(64)
    if chance.random() < 0.2:
        data = change_bytes(chance, data)
    message = _native.to_bytes((b"", data, *buffers))
    return change_bytes(chance, message) if chance.random() < 0.05 else message


def check_dtype(dtype: Any) -> None:
    """Every field lies inside its record, and has bytes to pay for its elements."""
    assert not dtype.hasobject and dtype.itemsize >= 0, dtype
    if dtype.subdtype:
        assert dtype.itemsize == dtype.base.itemsize * numpy.prod(dtype.shape, dtype=object), dtype
        assert dtype.itemsize or max(dtype.shape) < FIXED_BYTES, dtype
        check_dtype(dtype.base)
    for field, offset, *_ in (dtype.fields or {}).values():
        assert 0 <= offset <= dtype.itemsize - field.itemsize, dtype
        check_dtype(field)


def check_plain(value: Any) -> None:
    kind = type(value)
    if isinstance(value, (numpy.ndarray, numpy.generic)):
        check_dtype(value.dtype)
        assert value.size <= max(value.nbytes, 1)
        if isinstance(value, str):
            value.encode("utf-32", "surrogatepass").decode("utf-32", "surrogatepass")
    elif isinstance(value, Exception):
        assert kind is Failed or kind.__module__ == "builtins", kind
        check_plain(value.args)
    elif kind not in SCALARS:
        assert kind in (list, tuple, set, frozenset, dict), kind
        for item in value.items() if kind is dict else value:
            check_plain(item)
        return
    # Printing may be refused, as for a date without a unit, but must not crash.
    with contextlib.suppress(Exception):
        str(value)
        if isinstance(value, numpy.ndarray) and value.size:
            value.tolist()


class Fuzzer:
    def __init__(self, latest: mmap.mmap) -> None:
        self.latest = latest
        self.outcomes: Counter[str] = Counter()
        self.deeds: list[str] = []
        self.slowest = 0.0
        sys.addaudithook(lambda event, _: self.deeds.append(event))
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "The 'u' type code")  # which an honest array may have
        warnings.showwarning = lambda message, *_, **__: self.deeds.append(f"warning: {message}")

    def decode(self, data: bytes, buffers: list[bytearray], is_repeat: bool = False) -> Any:
        self.deeds.clear()
        tracemalloc.start()
        start = time.thread_time()
        try:
            return _plain.decode(data, buffers=buffers)
        finally:
            self.slowest = max(self.slowest, time.thread_time() - start)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert HARMLESS_EVENTS.issuperset(self.deeds), self.deeds
            if peak > FIXED_BYTES + MOST_GROWTH * len(data):
                # Now and then the interpreter renews a large table of its own, but not twice.
                assert not is_repeat, peak
                self.decode(data, buffers, is_repeat=True)

    def receive(self, message: bytes) -> Any:
        self.latest[:] = message[:len(self.latest)].ljust(len(self.latest))
        _, data, *buffers = _native.from_bytes(message)
        return self.decode(data, buffers)

    def run_case(self, chance: Random) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
        value = random_value(chance, SEEDS, chance.randrange(3))
        honest = _plain.encode(value)
        assert same(self.receive(_native.to_bytes((b"", *honest))), value)
        try:
            value = self.receive(forge(chance, honest))
        except Failed:
            self.outcomes["refused"] += 1
        except ValueError as error:
            assert str(error) == "the message is damaged"
            self.outcomes["damaged"] += 1
        else:
            check_plain(value)
            self.outcomes["decoded"] += 1


def fuzz(seconds: float, latest: mmap.mmap) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    fuzzer, chance = Fuzzer(latest), Random(os.environ.get("SEED") or "1")
    end = time.monotonic() + seconds
    while fuzzer.outcomes.total() < SHORT_RUN or time.monotonic() < end:
        fuzzer.run_case(chance)
    print(json.dumps({**fuzzer.outcomes, "slowest_seconds": fuzzer.slowest}))


def main(seconds: str = "0") -> None:
    """The cases run in a child, so that the input is known after a signal too."""
    latest = mmap.mmap(-1, 2000)
    if os.fork() == 0:
        fuzz(float(seconds), latest)
    elif code := os.waitstatus_to_exitcode(os.wait()[1]):
        sys.exit(f"it ended with {code} on a message that starts {latest[:].rstrip()!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
