"""The benchmark's executor row: meshvisor.Executor beside three other pools, each of two workers.

Every round of every pool is a process of its own, and the pools take turns. It prints a line for
each measure and pool: the pool, a tab, and the median of the rounds in seconds.
"""

import ctypes
import importlib
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from time import perf_counter
from typing import Any

POOLS = ["meshvisor", "ProcessPoolExecutor", "loky", "pebble"]
WORKERS = 2
ROUNDS = 3


def increment(number: int) -> int:
    return number + 1


def same(value: Any) -> Any:
    return value


def crash_one_in_fifty(number: int) -> int:
    if number % 50 == 25:
        ctypes.string_at(0)
    return number


class Pebble:
    """Its pool, as an executor."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._pool.schedule(function, args)

    def map(self, function: Callable[..., Any], items: range) -> Any:
        return self._pool.map(function, items).result()

    def shutdown(self) -> None:
        self._pool.stop()
        self._pool.join()


def maker_of(name: str) -> Callable[[int], Any]:
    """By name, since type checkers need not have them."""
    make: Callable[[int], Any] = ProcessPoolExecutor
    if name == "meshvisor":
        make = importlib.import_module("meshvisor").Executor
    elif name == "loky":
        make = importlib.import_module("joblib.externals.loky").ProcessPoolExecutor
    elif name == "pebble":
        pebble = importlib.import_module("pebble")
        return lambda workers: Pebble(pebble.ProcessPool(workers))
    return make


def timed(work: Callable[[], Any], is_right: Callable[[Any], Any]) -> float:
    start = perf_counter()
    outcome = work()
    seconds = perf_counter() - start
    if not is_right(outcome):
        sys.exit("executors.py: wrong result")
    return seconds


def survive_crashes(pool: Any) -> float | None:
    """None unless every good task succeeds."""
    start = perf_counter()
    try:
        futures = [pool.submit(crash_one_in_fifty, number) for number in range(500)]
    except RuntimeError:  # the pool is broken already
        return None
    wait(futures)
    seconds = perf_counter() - start
    return seconds if sum(not future.exception() for future in futures) == 490 else None


def measure(name: str) -> dict[str, float | None]:
    make, pools = maker_of(name), []

    def start() -> Any:
        pools.append(make(WORKERS))
        return pools[0].submit(increment, 1).result()

    first = timed(start, lambda result: result == 2)
    pool, items = pools[0], range(10_000)
    array = importlib.import_module("numpy").arange(8 << 20, dtype="f8")
    all_right = list(range(1, 10_001)).__eq__

    def one_call() -> float:
        return timed(lambda: pool.submit(increment, 1).result(), lambda result: result == 2)

    def large_call() -> float:
        return timed(lambda: pool.submit(same, array).result(), lambda back: (back == array).all())

    def many_calls() -> list[int]:
        return [future.result() for future in [pool.submit(increment, item) for item in items]]

    figures: dict[str, float | None] = {
        "first": first,
        "call": statistics.median(one_call() for _ in range(1000)),
        "submit": timed(many_calls, all_right),
        "map": timed(lambda: list(pool.map(increment, items)), all_right),
        "array": statistics.median(large_call() for _ in range(3)),
    }
    figures["crashes"] = survive_crashes(pool)
    pool.shutdown()
    return figures


def run_round(name: str) -> Any:
    done = subprocess.run([sys.executable, __file__, name], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"executors.py: {name} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def main() -> None:
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
        return
    rounds = [{name: run_round(name) for name in POOLS} for _ in range(ROUNDS)]
    for what in rounds[0][POOLS[0]]:
        for name in POOLS:
            seconds = [each[name][what] for each in rounds]
            print(name, 0 if None in seconds else statistics.median(seconds), sep="\t")


if __name__ == "__main__":
    main()
