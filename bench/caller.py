"""One side of the benchmark's Python row, driven by peer_python.c.

    caller.py meshvisor SOCKET PROGRAM
    caller.py pool
    caller.py probe     prints why the meshvisor module is missing, or an empty line

Each line of input asks for a batch: a number of calls, and 1 to time each. The report is binary
doubles, in nanoseconds: the whole batch, then each call if that was asked for.
"""

import importlib
import importlib.util
import itertools
import sys
from array import array
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter_ns

Call = Callable[[bytes], bytes]

REQUEST_BYTES = 64
INVERTED = bytes(255 - byte for byte in range(256))


def answer(request: bytes) -> bytes:
    """What payload.c makes of a small request."""
    return request.translate(INVERTED)


def time_together(call: Call, requests: list[bytes]) -> tuple[list[bytes], list[int]]:
    start = perf_counter_ns()
    replies = [call(request) for request in requests]
    return replies, [perf_counter_ns() - start]


def time_each(call: Call, requests: list[bytes]) -> tuple[list[bytes], list[int]]:
    replies, times = [], []
    for request in requests:
        start = perf_counter_ns()
        reply = call(request)
        times.append(perf_counter_ns() - start)
        replies.append(reply)
    return replies, [sum(times), *times]


def serve_orders(call: Call) -> None:
    serials = itertools.count(1)
    for order in sys.stdin:
        calls, each = map(int, order.split())
        requests = [
            serial.to_bytes(8, "little") * (REQUEST_BYTES // 8)
            for serial in itertools.islice(serials, calls)
        ]
        replies, times = (time_each if each else time_together)(call, requests)
        if replies != [answer(request) for request in requests]:
            sys.exit("caller.py: wrong reply")
        sys.stdout.buffer.write(array("d", times).tobytes())
        sys.stdout.buffer.flush()


def probe() -> str:
    # A module that is there but broken is a failure, and shows as one when the row imports it.
    spec = importlib.util.find_spec("meshvisor")
    if spec is None or spec.origin is None:
        return "the Python module was not built (Debian: python3-dev)"
    return ""


def main() -> None:
    match sys.argv[1:]:
        case ["meshvisor", socket, program]:
            serve_orders(importlib.import_module("meshvisor").Client(program, socket=socket).call)
        case ["pool"]:
            with ProcessPoolExecutor(max_workers=1) as pool:
                serve_orders(lambda request: pool.submit(answer, request).result())
        case ["probe"]:
            print(probe())
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
