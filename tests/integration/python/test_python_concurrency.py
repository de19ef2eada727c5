"""The Python module with threads, forks, Ctrl-C and asyncio."""

import asyncio
import contextlib
import functools
import gc
import itertools
import multiprocessing
import os
import select
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import ops
import sandboxes
from batches import tasks_run
from polling import PATIENCE_SECONDS, wait_until
from python_module import (HELD, MARKS, MAX_CALLS, NAME, NEEDS_ASAN, PACKAGES, all_pages_taken,
                           bumps, descriptors, entered, meshvisor, node_held, program, run,
                           run_with_asan_preloaded, serve, started)

pytest_plugins = "python_module"
pytestmark = MARKS

FORK = multiprocessing.get_context("fork")

if NEEDS_ASAN:
    def test_everything_with_asan_preloaded():
        run_with_asan_preloaded(__file__)


# Threads and processes


def echoes(client, who, count=100):
    requests = [f"{who}:{i}".encode() for i in range(count)]
    return all(client.call(data, timeout=PATIENCE_SECONDS) == data[::-1] for data in requests)


def test_threads_get_their_own_answers(client):
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda who: echoes(client, who), range(8)))


def test_threads_wait_at_once(supervisor):
    with serve(supervisor, nodes=4) as client, ThreadPoolExecutor(4) as threads:
        calls = [threads.submit(client.task, ops.OP_GATE, i, PATIENCE_SECONDS) for i in range(4)]
        wait_until(lambda: entered(supervisor) == 4)
        for i in reversed(range(4)):
            program(supervisor).open_gate(i)
            assert calls[i].result() == i


def test_a_child_and_its_parent_share_a_client(client):
    def both_ways(who):
        assert echoes(client, who)
        assert run(client.call_async(b"ab")) == b"ba"

    both_ways("before")
    child = FORK.Process(target=both_ways, args=["child"], daemon=True)
    child.start()
    both_ways("parent")
    child.join(PATIENCE_SECONDS)
    assert child.exitcode == 0
    both_ways("after")


def test_a_fork_leaves_the_parents_calls_alone(supervisor):
    def in_child():
        assert echoes(client, "child")
        assert run(client.call_async(b"ab")) == b"ba"
        client.close()
        gc.collect()

    async def main():
        [awaited] = await started([client.task_async(ops.OP_GATE, 1)])
        wait_until(lambda: entered(supervisor) == 2)
        child = FORK.Process(target=in_child, daemon=True)
        child.start()
        child.join(PATIENCE_SECONDS)
        assert child.exitcode == 0
        program(supervisor).open_gate(1)
        assert await awaited == 1

    with serve(supervisor, nodes=3) as client, ThreadPoolExecutor() as threads:
        with node_held(supervisor, client, threads):
            run(main())


def test_clients_and_errors_cross_a_process_pool(direct):
    with ProcessPoolExecutor(2, FORK) as processes:
        assert list(processes.map(direct.call, [b"ab", b"cd"])) == [b"ba", b"dc"]
        error = processes.submit(direct.task, ops.OP_ABORT).exception()
    assert isinstance(error, meshvisor.Crashed) and error.signal == signal.SIGABRT


# Ctrl-C

INTERRUPTED_SCRIPT = """
import asyncio, signal, sys, meshvisor
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
client = meshvisor.Client(sys.argv[1])
try:
    {call}
except KeyboardInterrupt:
    print("interrupted", flush=True)
print(client.call(b"ab").decode())
"""


def interrupt(script):
    script.send_signal(signal.SIGINT)
    assert select.select([script.stdout], [], [], PATIENCE_SECONDS)[0]
    assert script.stdout.readline() == "interrupted\n"


@contextlib.contextmanager
def running_script(supervisor, call):
    command = [sys.executable, "-B", "-c", INTERRUPTED_SCRIPT.format(call=call), NAME]
    env = dict(os.environ, PYTHONPATH=str(PACKAGES), MESHVISOR_SOCKET=str(supervisor.socket))
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as script:
        try:
            yield script
            assert script.communicate(timeout=PATIENCE_SECONDS) == ("ba\n", None)
        finally:
            script.kill()


each_way = pytest.mark.parametrize(
    "way", ["client.task({})", "asyncio.run(client.task_async({}))"], ids=["blocking", "asyncio"])


@each_way
def test_ctrl_c_interrupts_a_running_call(client, supervisor, way):
    with running_script(supervisor, way.format(f"{ops.OP_GATE}, 1")) as script:
        wait_until(lambda: entered(supervisor) == 1)
        interrupt(script)
        program(supervisor).open_gate(1)


@each_way
def test_ctrl_c_withdraws_a_queued_call(direct, supervisor, way):
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as scripts:
        with node_held(supervisor, direct, threads):
            script = scripts.enter_context(running_script(supervisor, way.format(ops.OP_BUMP)))
            program(supervisor).wait_for(queued=1)
            interrupt(script)
    assert bumps(direct) == 0


@contextlib.contextmanager
def interrupt_at(step):
    """Raises KeyboardInterrupt before the module's step-th bytecode. Yields [True] if it did."""
    steps, fired, folder = itertools.count(), [], str(PACKAGES)

    def on_call(frame, *_):
        # Python drops what a finalizer raises.
        if frame.f_code.co_filename.startswith(folder) and not in_finalizer(frame):
            frame.f_trace_opcodes = True
            return on_step

    def on_step(frame, event, _):
        if event == "opcode" and next(steps) == step:
            fired.append(True)
            raise KeyboardInterrupt
        return on_step

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield fired
    except KeyboardInterrupt:
        assert fired
    finally:
        sys.settrace(before)


def in_finalizer(frame):
    return "__del__" in (frame.f_code.co_name, frame.f_back.f_code.co_name)


def test_an_interrupt_between_any_two_bytecodes_of_a_call(client, supervisor):
    gc.collect()
    before = descriptors()
    for step in itertools.count():
        with meshvisor.Client(NAME, supervisor.socket) as fresh:
            with interrupt_at(step) as fired:
                fresh.call(b"lost")
                fresh.call(bytearray(b"lost"))
            assert fresh.call(b"ab", timeout=PATIENCE_SECONDS) == b"ba"
        if not fired:
            break
    gc.collect()
    assert step > 50 and descriptors() == before


# Interrupted in the right place, any coroutine is never awaited.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_interrupt_between_any_two_bytecodes_of_an_await(direct):
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        def finish(awaitable):
            return loop.run_until_complete(asyncio.wait_for(awaitable, PATIENCE_SECONDS))

        for step in itertools.count():
            calls = [loop.create_task(direct.task_async(ops.OP_NEXT, i)) for i in range(2)]
            everything = asyncio.gather(*calls, return_exceptions=True)
            with interrupt_at(step) as fired:
                loop.run_until_complete(everything)
            for i, outcome in enumerate(finish(everything)):
                assert outcome == i + 1 or isinstance(
                    outcome, (KeyboardInterrupt, meshvisor.Disconnected))
            assert finish(direct.call_async(b"ab")) == b"ba"
            if not fired:
                break
    assert step > 50


# asyncio


def test_many_awaits_over_successive_loops(client):
    requests = [str(i).encode() for i in range(MAX_CALLS + 50)]

    async def main():
        responses = await asyncio.gather(*map(client.call_async, requests))
        assert responses == [data[::-1] for data in requests]
        assert await client.task_async(ops.OP_NEXT, 1) == 2
        assert threading.active_count() == threads

    threads = threading.active_count()
    for _ in range(3):
        run(main())


def test_more_large_awaits_than_the_supervisor_has_room_for(supervisor):
    data = os.urandom(1024 * 1024)
    expected = data[::-1]

    async def echo():
        return await client.call_async(data) == expected

    async def main():
        return await asyncio.gather(*(echo() for _ in range(MAX_CALLS + 10)))

    with serve(supervisor, plain=True, limit=len(data)) as client:
        assert all(run(main()))


def test_loops_in_several_threads(client):
    async def main(base):
        numbers = range(base, base + 100)
        results = await asyncio.gather(*(client.task_async(ops.OP_NEXT, n) for n in numbers))
        return results == [n + 1 for n in numbers]

    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(lambda base: run(main(base)), [0, 1000, 2000]))


def test_cancelled_calls_never_run(direct, supervisor):
    async def main():
        calls = await started(direct.task_async(ops.OP_BUMP) for _ in range(MAX_CALLS + 10))
        [last] = await started([direct.task_async(ops.OP_NEXT, 1)])
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        assert all(call.cancelled() for call in calls)
        program(supervisor).open_gate(HELD)
        assert await last == 2

    with ThreadPoolExecutor() as threads, node_held(supervisor, direct, threads):
        run(main())
    assert bumps(direct) == 0


def test_a_cancelled_calls_late_reply_reaches_nobody(client, supervisor):
    async def main():
        [first] = await started([client.call_async(b"first", ops.REQ_GATE)])
        wait_until(lambda: entered(supervisor) == 1)
        [second] = await started([client.call_async(b"ab")])
        first.cancel()
        await asyncio.wait([first])
        program(supervisor).open_gate(ops.REQ_GATE)
        assert await second == b"ba"

    run(main())


def test_a_timeout_runs_while_a_call_waits_its_turn(direct, supervisor):
    async def main():
        calls = await started(direct.task_async(ops.OP_GATE, 1) for _ in range(MAX_CALLS))
        with pytest.raises(meshvisor.TimedOut) as caught:
            await direct.task_async(ops.OP_BUMP, timeout=0.01)
        assert not caught.value.started
        program(supervisor).open_gate(1)
        await asyncio.gather(*calls)

    run(main())
    assert bumps(direct) == 0


def test_pages_held_by_cancelled_calls_make_others_wait_rather_than_fail(supervisor):
    async def main():
        running = await started(client.task_async(ops.OP_GATE, 1) for _ in range(4))
        wait_until(lambda: entered(supervisor) == 4)
        calls = await started(client.task_async(ops.OP_NEXT, i) for i in range(2 * MAX_CALLS))
        for call in running:
            call.cancel()
        await asyncio.wait(running)
        program(supervisor).open_gate(1)
        assert await asyncio.gather(*calls) == list(range(1, 2 * MAX_CALLS + 1))

    with serve(supervisor, nodes=4) as client:
        run(main())


def test_awaits_end_when_there_is_never_room(direct, supervisor):
    async def main():
        async with all_pages_taken(supervisor):
            calls = [direct.task_async(ops.OP_NEXT) for _ in range(20)]
            errors = await asyncio.gather(*calls, return_exceptions=True)
        assert {type(error) for error in errors} == {meshvisor.Busy}

    run(main())


def test_a_loop_that_is_dropped_with_its_calls(direct, supervisor):
    with ThreadPoolExecutor() as threads, node_held(supervisor, direct, threads):
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)  # it would report the pending tasks
        loop.run_until_complete(started(direct.task_async(ops.OP_BUMP) for _ in range(3)))
        loop.close()
        del loop
        gc.collect()
    assert run(direct.task_async(ops.OP_NEXT, 1)) == 2
    assert bumps(direct) == 0


# Large payloads on an event loop

MIB = 1 << 20


async def joined(stream):
    return b"".join([piece async for piece in stream])


def ways_to_await(client):
    return [client.call_async, lambda data, **options: joined(client.stream_async(data, **options))]


async def turns_taken(awaitable):
    task, turns = asyncio.ensure_future(awaitable), 0
    while not task.done():
        await asyncio.sleep(0)
        turns += 1
    return turns


@pytest.mark.parametrize("sandbox", {False, sandboxes.ABI > 0})
def test_large_and_small_payloads_share_a_loop_and_come_back_whole(supervisor, sandbox):
    sizes = [2 * MIB, 1, 65536, 65537, 262144, 262145, MIB + 1, 1000, 2 * MIB]
    requests = [os.urandom(size) for size in sizes]

    async def main():
        for way in ways_to_await(client):
            buffers = list(map(bytearray, requests))
            assert await asyncio.gather(*map(way, buffers)) == [data[::-1] for data in requests]
            for buffer in buffers:
                buffer.clear()  # which a view that was left would refuse
            with pytest.raises(meshvisor.TooLarge):
                await way(bytes(2 * MIB + 1))

    with serve(supervisor, nodes=2, limit=2 * MIB, sandbox=sandbox,
               env=["ASAN_OPTIONS=detect_leaks=0"]) as client:
        run(main())


def test_the_loop_and_small_calls_go_on_while_a_large_one_is_copied(supervisor):
    async def main():
        # The request cannot reach the node in fewer turns than it has slices.
        [large] = await started([client.call_async(bytes(4 * MIB), ops.REQ_GATE)])
        assert client.call(b"ab", timeout=PATIENCE_SECONDS) == b"ba" and entered(supervisor) == 0
        [small] = await started([client.call_async(b"cd", ops.REQ_OBEY)])
        wait_until(lambda: tasks_run(program(supervisor)) == 1, "the small call to pass")
        assert await small == b"dc"
        while entered(supervisor) == 0:
            await asyncio.sleep(0.001)
        program(supervisor).open_gate(ops.REQ_GATE)
        client.call(b"", timeout=PATIENCE_SECONDS)  # so the response is there already
        assert await turns_taken(large) >= 16 and large.result() == bytes(4 * MIB)

    with serve(supervisor, limit=4 * MIB) as client:
        run(main())


@pytest.mark.parametrize("way", [0, 1], ids=["call", "stream"])
def test_large_requests_wait_uncopied_and_can_time_out_or_be_cancelled(supervisor, way):
    data = bytes(17 * MIB)  # two are more than may be queued

    async def main():
        send = functools.partial(ways_to_await(client)[way], arg=ops.REQ_OBEY)
        first, cancelled, last = await started(send(each) for each in (data, data, data[:MIB]))
        while program(supervisor).status()["queued"] == 0:
            await asyncio.sleep(0.01)
        [small] = await started([client.task_async(ops.OP_NEXT, 1)])
        with pytest.raises(meshvisor.TimedOut) as caught:
            await send(data, timeout=0.1)
        assert not caught.value.started and program(supervisor).status()["queued"] == 2
        cancelled.cancel()
        client.close()
        program(supervisor).open_gate(HELD)
        assert [await first, await small, await last] == [data, 2, data[:MIB]]

    with serve(supervisor, limit=len(data)) as client, ThreadPoolExecutor() as threads:
        with node_held(supervisor, client, threads):
            run(main())
    assert tasks_run(program(supervisor)) == 2


def test_a_large_call_that_is_cancelled_at_any_turn_harms_no_other(supervisor):
    doomed, other = b"d" * MIB, os.urandom(MIB)

    async def main():
        for turns in range(0, 60, 3):
            first, second = await started(map(client.call_async, [doomed, other]))
            for _ in range(turns):
                await asyncio.sleep(0)
                client.call(b"")  # so that the node keeps step with the loop
            first.cancel()
            assert await second == other[::-1]

    with serve(supervisor, limit=MIB) as client:
        run(main())


def test_a_large_call_takes_its_place_behind_more_small_ones_than_fit(supervisor):
    async def main():
        calls = await started(client.task_async(ops.OP_GATE, 1) for _ in range(MAX_CALLS + 1))
        with pytest.raises(meshvisor.TimedOut):
            await client.call_async(data, timeout=0.05)
        calls += await started([client.call_async(data)])
        program(supervisor).open_gate(1)
        assert (await asyncio.gather(*calls))[-1] == data[::-1]

    data = os.urandom(MIB)
    with serve(supervisor, limit=MIB) as client:
        run(main())


def test_a_loop_that_is_dropped_with_large_calls(supervisor):
    with serve(supervisor, limit=MIB) as client:
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)
        loop.run_until_complete(started(client.call_async(bytes(MIB)) for _ in range(3)))
        loop.close()
        del loop
        gc.collect()
        assert run(client.call_async(bytes(MIB))) == bytes(MIB)
