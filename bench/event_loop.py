"""One side of the benchmark's asyncio row: twenty calls of 20 MiB at once, for row_fairness.c.

    event_loop.py awaited|threads SOCKET PROGRAM

`threads` makes blocking calls through asyncio.to_thread, one thread for each. It prints the loop's
longest turn in ms, the growth of the process's peak memory in MiB, and the time for all in ms.
"""

import asyncio
import functools
import importlib
import re
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

CALLS = 20
REQUEST_BYTES = 20 << 20
TICK_SECONDS = 0.001


def peak_mib() -> float:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


async def measure(call: Callable[[bytes], Awaitable[bytes]], request: bytes,
                  expected: bytes) -> None:
    await call(request[:64])
    before, start, longest = peak_mib(), perf_counter(), 0.0
    calls = asyncio.gather(*(call(request) for _ in range(CALLS)))
    while not calls.done():
        due = perf_counter() + TICK_SECONDS
        await asyncio.sleep(TICK_SECONDS)
        longest = max(longest, perf_counter() - due)
    if calls.result() != [expected] * CALLS:
        sys.exit("event_loop.py: wrong reply")
    print(longest * 1e3, peak_mib() - before, (perf_counter() - start) * 1e3)


async def main(side: str, socket: str, program: str) -> None:
    meshvisor = importlib.import_module("meshvisor")
    request = bytes(range(251)) * (REQUEST_BYTES // 251 + 1)
    request = request[:REQUEST_BYTES]
    with meshvisor.Client(program, socket) as client:
        expected = client.call(request)
    # Or the peak would include that call, and the making of the request.
    Path("/proc/self/clear_refs").write_text("5")
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(CALLS))
    with meshvisor.Client(program, socket) as client:
        ways = {"awaited": client.call_async,
                "threads": functools.partial(asyncio.to_thread, client.call)}
        await measure(ways[side], request, expected)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
