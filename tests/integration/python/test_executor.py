"""meshvisor.Executor as a concurrent.futures.Executor, and what becomes of tasks that go wrong."""

import asyncio
import concurrent.futures as futures
import functools
import gc
import itertools
import math
import mmap
import operator
import os
import pickle
import random
import signal
import sys
import threading
import time
import weakref
from concurrent.futures.process import BrokenProcessPool

import numpy
import pytest

import processes
import tasks
from polling import PATIENCE_SECONDS, wait_until
from python_module import MARKS, NEEDS_ASAN, descriptors, meshvisor, run_with_asan_preloaded

pytest_plugins = "python_module"
pytestmark = MARKS

if NEEDS_ASAN:
    def test_everything_with_asan_preloaded():
        run_with_asan_preloaded(__file__, "handle_segv=0", "handle_abort=0", "quarantine_size_mb=8")


@pytest.fixture(scope="module", autouse=True)
def asan_for_workers_alone(tmp_path_factory):
    """The supervisor has its own, which would clash."""
    with pytest.MonkeyPatch.context() as patch:
        if runtime := os.environ.get("LD_PRELOAD"):
            python = tmp_path_factory.mktemp("asan") / "python"
            python.write_text(f'#!/bin/sh\nLD_PRELOAD={runtime} exec {sys.executable} "$@"\n')
            python.chmod(0o755)
            patch.setattr(sys, "executable", str(python))
            patch.delenv("LD_PRELOAD")
        yield


@pytest.fixture(scope="module")
def shared_pool():
    if NEEDS_ASAN:
        pytest.skip("it runs inside test_everything_with_asan_preloaded")
    with meshvisor.Executor(2, preload=["tasks"]) as pool:
        yield pool


@pytest.fixture
def pool(shared_pool):
    yield shared_pool
    assert shared_pool.submit(abs, -1).result(PATIENCE_SECONDS) == 1


@pytest.fixture
def single():
    pool = meshvisor.Executor(1, preload=["tasks"])
    yield pool
    pool.kill_workers()


class Gate:
    """Holds a worker in a task."""

    def __init__(self, pool, path):
        self.path, reached = path, path.with_suffix(".reached")
        self.future = pool.submit(tasks.wait_at, str(path))
        self.pid = int(wait_until(lambda: reached.exists() and reached.read_text()))

    def open(self):
        self.path.touch()


@pytest.fixture
def held(single, tmp_path):
    return Gate(single, tmp_path / "gate")


# The documentation of concurrent.futures


def test_a_task_gets_its_arguments_and_gives_its_result(pool):
    future = pool.submit(sorted, [1, 3, 2], reverse=True)
    assert isinstance(pool, futures.Executor) and isinstance(future, futures.Future)
    assert future.result() == [3, 2, 1]
    assert (future.done(), future.running(), future.cancel(), future.exception()) == (
        True, False, False, None)
    assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}


def test_only_a_task_that_waits_can_be_cancelled(single, held, tmp_path):
    # More than the pages that a pool uses, so that some wait in the caller.
    waiting = [single.submit(tasks.append_to, tmp_path / "ran", f"{i} ") for i in range(300)]
    called = []
    waiting[0].add_done_callback(called.append)
    assert held.future.running() and not held.future.cancel()
    assert not any(future.running() or future.done() for future in waiting)
    for future in waiting[::2]:
        assert future.cancel() and future.cancel() and future.cancelled()
    assert called == [waiting[0]]
    assert futures.wait(waiting[::2], 0).not_done == set()
    with pytest.raises(futures.CancelledError):
        waiting[0].result()
    held.open()
    assert held.future.result() == "passed" and not futures.wait(waiting).not_done
    assert (tmp_path / "ran").read_text().split() == [str(i) for i in range(1, 300, 2)]


def test_a_cancel_wakes_whoever_waits_for_that_future(single, held):
    future = single.submit(abs, 1)
    with futures.ThreadPoolExecutor() as threads:
        waiters = [threads.submit(future.result) for _ in range(3)]
        wait_until(lambda: all(waiter.running() for waiter in waiters))
        assert future.cancel()
        for waiter in waiters:
            assert isinstance(waiter.exception(PATIENCE_SECONDS), futures.CancelledError)


@pytest.mark.parametrize("timeout", [0, -1, 0.02])
def test_a_wait_that_times_out_leaves_the_task_alone(held, timeout):
    for wait in held.future.result, held.future.exception:
        with pytest.raises(TimeoutError):
            wait(timeout)
    with pytest.raises(TimeoutError):
        list(futures.as_completed([held.future], timeout))
    held.open()
    assert held.future.result(math.inf) == "passed"


def test_wait_and_as_completed_follow_the_order_of_completion(pool, tmp_path):
    slow = Gate(pool, tmp_path / "gate")
    quick, bad = pool.submit(abs, 1), pool.submit(operator.truediv, 1, 0)
    assert futures.wait([slow.future, quick], return_when=futures.FIRST_COMPLETED).done == {quick}
    assert futures.wait([slow.future, bad], return_when=futures.FIRST_EXCEPTION).done == {bad}
    completed = futures.as_completed([slow.future, quick])
    assert next(completed) is quick
    slow.open()
    assert list(completed) == [slow.future]


def test_callbacks_run_in_order_with_nobody_waiting_and_may_submit(single, held, caplog):
    seen = []
    held.future.add_done_callback(lambda future: seen.append(future.result()))
    held.future.add_done_callback(lambda _: 1 / 0)
    held.future.add_done_callback(lambda _: single.submit(abs, -2).add_done_callback(
        lambda future: seen.append(future.result())))
    held.open()
    wait_until(lambda: len(seen) == 2)
    held.future.add_done_callback(lambda _: seen.append("at once"))
    assert seen == ["passed", 2, "at once"] and "ZeroDivisionError" in caplog.text


def test_a_callback_that_exits_strands_no_other_future(single, held):
    held.future.add_done_callback(sys.exit)
    other = single.submit(abs, 1)
    held.open()
    assert futures.wait([other], PATIENCE_SECONDS).done and not other.cancelled()


def test_run_in_executor(single, held):
    async def main():
        loop = asyncio.get_running_loop()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(loop.run_in_executor(single, os._exit, 1), 0.01)
        await asyncio.sleep(0)
        held.open()
        return await asyncio.gather(*(loop.run_in_executor(single, pow, 2, i) for i in range(100)))

    assert asyncio.run(main()) == [2**i for i in range(100)]
    assert single.submit(os.getpid).result() == held.pid


def test_map_zips_keeps_order_and_raises_in_place(pool):
    assert list(pool.map(pow, range(500), itertools.repeat(2), chunksize=7)) == [
        i * i for i in range(500)]
    assert list(pool.map(abs, [])) == []
    results = pool.map(operator.truediv, [1, 1, 1], [1, 0, 1])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
    with pytest.raises(ValueError, match="chunksize"):
        pool.map(abs, [1], chunksize=0)


def test_map_times_out_and_then_cancels_the_rest(single, held, tmp_path):
    with pytest.raises(TimeoutError):
        next(single.map(tasks.append_to, [tmp_path / "ran"] * 99, "x" * 99, timeout=0.01))
    held.open()
    single.shutdown()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("size, ahead", [(5, 5), (None, 10_000)])
def test_map_reads_ahead_no_more_than_its_buffer(pool, size, ahead):
    numbers = itertools.count()
    results = pool.map(abs, numbers, buffersize=size)
    assert list(itertools.islice(results, 3)) == [0, 1, 2]
    assert next(numbers) == ahead + 3


def test_map_gives_the_results_that_came_before_its_input_failed(pool):
    results = pool.map(abs, (1 // (3 - i) for i in range(9)), buffersize=2)
    assert [next(results) for _ in range(3)] == [0, 0, 1]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_long_map_loses_nothing_at_shutdown(tmp_path):
    with meshvisor.Executor(2) as pool:
        pool.map(tasks.append_to, [str(tmp_path / "ran")] * 10_500, itertools.repeat("x"))
        unread, begun = pool.map(abs, iter(range(10_500))), pool.map(abs, range(10_500))
        endless = pool.map(abs, itertools.count())
        assert next(begun) == next(endless) == 0
    assert (tmp_path / "ran").stat().st_size == 10_500
    assert list(unread) == [0, *begun] == list(range(10_500))
    with pytest.raises(RuntimeError, match="after shutdown"):
        list(endless)


@pytest.mark.parametrize("cancels", [False, True])
def test_shutdown_finishes_what_runs(single, held, cancels):
    waiting = [single.submit(abs, i) for i in range(100)]
    single.shutdown(wait=False, cancel_futures=cancels)
    assert all(future.cancelled() == cancels for future in waiting) and not held.future.done()
    for refused in single.submit, single.map:
        with pytest.raises(RuntimeError, match="after shutdown"):
            refused(abs, [])
    held.open()
    single.shutdown()
    assert held.future.result(0) == "passed" and all(future.done() for future in waiting)
    assert not processes.exists(held.pid)


@pytest.mark.parametrize("drops", [False, True], ids=["shut down", "dropped"])
def test_a_pool_leaves_no_thread_descriptor_or_child(drops):
    def belongings():
        gc.collect()
        return threading.active_count(), descriptors(), processes.children(os.getpid())

    before, pool = belongings(), meshvisor.Executor(1)
    future = pool.submit(time.sleep, 0.01)
    if not drops:
        pool.shutdown()
    del pool
    assert future.result() is None
    wait_until(lambda: belongings() == before)


def test_a_pool_starts_in_a_python_that_lacks_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with meshvisor.Executor(1) as pool:
        assert pool.submit(abs, -1).result() == 1


def test_the_initializer_runs_once_in_each_process_and_outside_the_timeout(tmp_path):
    def initialize(path):
        time.sleep(1.2)
        tasks.append_to(path, f"{os.getpid()} ")

    with meshvisor.Executor(1, None, initialize, [tmp_path / "ran"], timeout=1) as pool:
        first = pool.submit(os.getpid).result()
        assert isinstance(pool.submit(os._exit, 1).exception(), meshvisor.Crashed)
        second = pool.submit(os.getpid).result()
    assert (tmp_path / "ran").read_text() == f"{first} {second} "


@pytest.mark.parametrize("options, cause", [
    ({"initializer": int, "initargs": ["x"]}, "invalid literal"),
    ({"initializer": tasks.segfault}, "SIGSEGV"),
    ({"preload": ["no_such_module"]}, "No module named 'no_such_module'"),
], ids=["raises", "crashes", "preload"])
def test_a_pool_that_cannot_start_is_broken_and_says_why(options, cause):
    with meshvisor.Executor(1, **options) as pool:
        for _ in range(2):
            with pytest.raises(BrokenProcessPool, match=cause):
                pool.submit(abs, 1).result()
        with pytest.raises(BrokenProcessPool):
            pool.submit(abs, 1)


@pytest.mark.parametrize("most", [1, 3])
def test_max_tasks_per_child(most):
    with meshvisor.Executor(1, max_tasks_per_child=most, preload=["tasks"]) as pool:
        pids = [pool.submit(os.getpid) for _ in range(6)]
        assert "in segfault" in str(pool.submit(tasks.segfault).exception())
    assert [len(list(run)) for _, run in itertools.groupby(pid.result() for pid in pids)] == [
        most] * (6 // most)


@pytest.mark.parametrize("options, error, words", [
    ({"max_workers": 0}, ValueError, "max_workers"),
    ({"max_tasks_per_child": -1}, ValueError, "max_tasks_per_child"),
    ({"initializer": 5}, TypeError, "callable"),
    ({"timeout": -1}, ValueError, "timeout"),
    ({"preload": "numpy"}, TypeError, "list"),
    ({"read_paths": ["/"]}, ValueError, "sandbox=True"),
    ({"sandbox": True, "write_paths": ["/no/such"]}, FileNotFoundError, "/no/such"),
])
def test_bad_options_are_named(options, error, words):
    with pytest.raises(error, match=words):
        meshvisor.Executor(**options)


# Deaths


def test_each_death_fails_its_own_future_with_its_cause(pool):
    submitted = [pool.submit(tasks.die_by_number, number) for number in range(300)]
    assert [future.result() for future in submitted if not future.exception()] == [
        number for number in range(300) if number % 50]
    errors = [future.exception() for future in submitted[::50]]
    assert all(type(error) is meshvisor.Crashed for error in errors)
    assert [error.signal for error in errors] == [signal.SIGSEGV, 0, signal.SIGKILL] * 2
    assert [error.cause for error in errors] == ["signal", "exit", "signal"] * 2
    assert "status 7" in str(errors[1])
    assert "in segfault" in str(errors[0]) and "libffi" in str(errors[0]).partition("Backtrace")[2]


def test_a_task_that_spins_in_c_is_killed_at_its_timeout(tmp_path):
    with meshvisor.Executor(1, timeout=1, preload=["tasks"]) as pool:
        stuck, behind = pool.submit(tasks.spin_in_c, str(tmp_path / "pid")), pool.submit(abs, -1)
        with pytest.raises(meshvisor.TimedOut, match="(?s)in spin_in_c.*Backtrace"):
            stuck.result()
        assert not processes.is_alive((tmp_path / "pid").read_text())
        assert behind.result() == 1


def test_kill_workers_ends_what_runs_and_the_pool_goes_on(single, held, monkeypatch):
    waiting, folder = single.submit(abs, 1), os.getcwd()
    monkeypatch.chdir("/")
    single.kill_workers()
    assert isinstance(held.future.exception(0), meshvisor.Crashed) and waiting.cancelled()
    assert not processes.exists(held.pid)
    assert single.submit(os.getcwd).result() == folder


def test_deaths_between_tasks_never_break_the_pool(single):
    for _ in range(21):
        pid = single.submit(os.getpid).result()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not processes.exists(pid))
    assert single.submit(abs, -1).result() == 1


def test_a_pool_outlives_its_supervisor(single, held):
    os.kill(int(processes.proc_status(held.pid)["PPid"]), signal.SIGKILL)
    assert isinstance(held.future.exception(), meshvisor.Disconnected)
    assert single.submit(abs, -1).result() == 1


def test_a_worker_that_dies_half_way_through_a_large_result_fails_only_that(pool):
    array = numpy.arange(60 << 17)
    around = [pool.submit(tasks.same, array), pool.submit(tasks.half_unreadable, 60 << 20),
              pool.submit(tasks.same, array)]
    assert around[1].exception().signal == signal.SIGSEGV
    assert (around[0].result() == array).all() and (around[2].result() == array).all()


def test_kills_at_random_moments_leave_every_future_true(pool):
    chance, data = random.Random(14), os.urandom(4 << 20)
    supervisor = pool.submit(os.getppid).result()
    for _ in range(8):
        pid = pool.submit(os.getpid).result()
        submitted = [pool.submit(tasks.same, data[:chance.randrange(len(data))]) for _ in range(9)]
        assert pid in processes.children(supervisor)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not processes.exists(pid))
        failed = [future.exception() for future in submitted if future.exception()]
        assert len(failed) <= 1 and all(type(error) is meshvisor.Crashed for error in failed)
        assert all(future.exception() or data.startswith(future.result()) for future in submitted)


def test_a_child_that_a_task_forks_cannot_answer(pool):
    for _ in range(5):
        assert pool.submit(os.fork).result() != 0


# What travels


def test_an_exception_arrives_as_itself_with_the_workers_traceback(pool):
    error = pool.submit(open, "/no/such").exception()
    assert (type(error), error.filename) == (FileNotFoundError, "/no/such")
    error = pool.submit(tasks.throw, tasks.Picky, 7, "here").exception()
    assert (type(error), str(error), error.code) == (tasks.Picky, "7 at here", 7)
    assert "in throw" in str(error.__cause__)
    assert pool.submit(sys.exit, 3).exception().code == 3
    error = pool.submit(lambda: tasks.throw(ValueError, threading.Lock())).exception()
    assert isinstance(error, meshvisor.Failed) and "ValueError" in str(error)


@pytest.mark.parametrize("call, error", [
    ((abs, threading.Lock()), TypeError),
    ((threading.Lock().acquire,), TypeError),
    ((threading.Lock,), TypeError),
    ((abs, tasks.OnLoad(int, "x")), ValueError),
    ((abs, tasks.OnLoad(tasks.segfault)), meshvisor.Crashed),
    ((tasks.OnLoad, int, "x"), ValueError),
], ids=["argument", "function", "result", "load", "crash in load", "load of result"])
def test_what_cannot_travel_fails_its_own_future(pool, call, error):
    assert isinstance(pool.submit(*call).exception(), error)
    if call[1:]:
        with pytest.raises(error):
            list(pool.map(call[0], *([argument] for argument in call[1:])))


@pytest.mark.parametrize("maps", [False, True], ids=["submit", "map"])
def test_arguments_that_could_not_travel_are_not_kept(pool, maps):
    def fail():
        lock = threading.Lock()
        with pytest.raises(TypeError, match="pickle"):
            next(pool.map(id, [lock])) if maps else pool.submit(id, lock).result()
        return weakref.ref(lock)

    lock = fail()
    wait_until(lambda: gc.collect() >= 0 and lock() is None, "the argument to be freed")


def test_a_call_or_a_result_past_the_limit_names_it(pool):
    def huge():
        return pickle.PickleBuffer(mmap.mmap(-1, 1 << 30))

    for future, started in (pool.submit(huge), True), (pool.submit(len, huge()), False):
        error = future.exception()
        assert (type(error), error.started) == (meshvisor.TooLarge, started)
        assert f"the limit is {1 << 30}" in str(error)


def test_values_of_all_sizes_come_back_whole(pool):
    chance = random.Random(4)
    for size in 0, 1, 1000, 1100, 65_535, 65_536, 3 << 20:
        data = chance.randbytes(size)
        array = numpy.frombuffer(data * 4, "u2").reshape(2, -1).copy()
        back = pool.submit(tasks.same, [data, bytearray(data), data.hex(), array, array.T,
                                        array[:, ::2]]).result()
        assert back[:3] == [data, data, data.hex()] and type(back[1]) is bytearray
        for got, sent in zip(back[3:], [array, array.T, array[:, ::2]]):
            assert numpy.array_equal(got, sent) and got.flags.writeable


def test_an_array_that_a_task_keeps_is_its_own(single):
    single.submit(setattr, tasks, "kept", numpy.ones(1 << 20)).result()
    single.submit(len, numpy.zeros(1 << 20)).result()
    assert single.submit(lambda: tasks.kept.all()).result()


def test_a_task_sees_its_function_and_arguments_as_they_were_submitted(single, held):
    number, items = 0, []

    def read(given):
        return number, len(given)

    submitted = []
    for number in range(200):
        submitted += [single.submit(read, items), single.submit(lambda: len(items))]
        items.append(0)
    held.open()
    assert [future.result() for future in submitted] == [
        each for i in range(200) for each in [(i, i), i]]


def test_one_task_leaves_no_state_in_the_next_ones_callable(single):
    assert list(single.map(functools.partial(operator.iadd, []), [[1], [2]])) == [[1], [2]]


def test_no_two_processes_draw_the_same_numbers():
    with meshvisor.Executor(2, max_tasks_per_child=1,
                            preload=["tasks", "random", "numpy.random"]) as pool:
        draws = [future.result() for future in [pool.submit(tasks.draw) for _ in range(6)]]
    assert [len(set(column)) for column in zip(*draws)] == [6, 6, 6]


def test_threads_share_a_pool(pool):
    def use(seed):
        chance = random.Random(seed)
        for _ in range(40):
            numbers = [chance.randrange(1 << 40) for _ in range(chance.choice([1, 1, 30]))]
            submitted = [pool.submit(tasks.same, number) for number in numbers]
            cancelled = chance.choice(submitted).cancel()
            if chance.random() < 0.5:
                futures.wait(submitted)
            assert sum(future.cancelled() for future in submitted) == cancelled
            assert all(future.cancelled() or future.result() == number
                       for future, number in zip(submitted, numbers))
            assert list(pool.map(tasks.same, numbers)) == numbers

    with futures.ThreadPoolExecutor(6) as threads:
        list(threads.map(use, range(6), timeout=PATIENCE_SECONDS))
