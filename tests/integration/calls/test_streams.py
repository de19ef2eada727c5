"""Answers in pieces, read through libmesh-client by way of Python, and by meshadm."""

import asyncio
import itertools
import json
import os
import random
import time

import pytest

import batches
import emitter
import python_module
from emitter import RING_BYTES, order, pieces
from polling import wait_until
from processes import PipeReader
from python_module import meshvisor
from sandboxes import needs_landlock
from supervisor import FOREVER_MS, WINDOW

pytest_plugins = ["python_module"]
pytestmark = python_module.MARKS

SANDBOX = pytest.param({"sandbox": True}, id="sandbox", marks=needs_landlock)
each_way = pytest.mark.parametrize("keys", [
    pytest.param({}, id="plain"), SANDBOX,
    pytest.param({"sandbox": True, "max_tasks": 1}, id="keeper", marks=needs_landlock)])


if python_module.NEEDS_ASAN:
    def test_everything_with_asan_preloaded():
        python_module.run_with_asan_preloaded(__file__)


def connect(program):
    return meshvisor.Client(program.name, program.supervisor.socket)


def read_until(error, stream):
    got = []
    with pytest.raises(error) as raised:
        for piece in stream:
            got.append(piece)
    return got, raised.value


@each_way
def test_pieces_come_once_whole_and_in_order_and_a_plain_call_gets_them_joined(supervisor, keys):
    client = connect(emitter.run(supervisor, **keys))
    for count, size in (1, 0), (3, 1), (30000, 16), (9, RING_BYTES - 8), (2, 3 * RING_BYTES + 5):
        assert list(client.stream(order(count, size))) == pieces(count, size)
    assert list(client.stream(order(2, 3, "tail"))) == [*pieces(2, 3), b"tail"]
    assert list(client.stream(order(0, 0, "tail"))) == [b"tail"]
    assert client.call(order(300, 200, "tail")) == b"".join(pieces(300, 200)) + b"tail"
    assert client.call(order(2, 32768)) == b"".join(pieces(2, 32768))
    for too_much in order(-1, 1000), order(2, 32768, "tail"):
        with pytest.raises(meshvisor.Failed, match="call it as a stream"):
            client.call(too_much)
    with pytest.raises(meshvisor.Failed, match="a piece is larger"):
        list(client.stream(order(1, (16 << 20) + 1)))


@pytest.mark.parametrize("keys", [{"request": WINDOW, "request_bytes": None},
                                  {"request_bytes": 64}], ids=["window", "small"])
def test_any_program_can_emit(supervisor, keys):
    program = emitter.run(supervisor, retries=2, **keys)
    client, whole = connect(program), b"".join(pieces(3, 5)) + b"tail"
    assert b"".join(client.stream(order(3, 5, "tail"))) == client.call(order(3, 5, "tail")) == whole
    with pytest.raises(meshvisor.Crashed):
        client.call(order(1, 1, "crash"))
    assert emitter.count(program, "tasks") == 3


@each_way
def test_what_came_before_a_crash_is_delivered_and_not_repeated(supervisor, keys):
    program = emitter.run(supervisor, retries=1, **keys)
    client = connect(program)
    assert read_until(meshvisor.Crashed, client.stream(order(900, 1000, "crash")))[0] == pieces(
        900, 1000)
    program.wait_for(crashes=1)
    got, error = read_until(meshvisor.Failed, client.stream(order(2, 9, "fail")))
    assert (got, error.message) == (pieces(2, 9), "it went wrong")
    # One that has emitted nothing is still retried, on a node that has emitted before.
    assert read_until(meshvisor.Crashed, client.stream(order(0, 0, "crash")))[0] == []
    program.wait_for(crashes=3)


@each_way
def test_a_reader_that_leaves_cancels_the_task_and_the_next_call_has_none_of_it(supervisor, keys):
    program = emitter.run(supervisor, cancel_ms=FOREVER_MS, **keys)
    client, draw = connect(program), random.Random(15)
    for count in [-1, -1] + [draw.randrange(1, 40) for _ in range(60)]:
        for _ in itertools.islice(client.stream(order(count, 9000)), draw.randrange(1, 30)):
            pass
        assert list(client.stream(order(2, 7))) == pieces(2, 7)
    assert emitter.count(program, "refused") >= 2 and program.status()["crashes"] == 0


@pytest.mark.parametrize("keys", [pytest.param({}, id="plain"), SANDBOX])
def test_a_paused_reader_stops_its_task_and_its_clock_and_nothing_else(supervisor, keys):
    program = emitter.run(supervisor, nodes=2, task_ms=1000, **keys)
    client = connect(program)
    stream = client.stream(order(2000, 1016))
    first, began = next(stream), time.monotonic()
    wait_until(lambda: time.monotonic() - began > 1.6 and client.call(order(0, 0, "tail")))
    assert emitter.count(program, "pieces") <= 2 * RING_BYTES // 1024
    assert [first, *stream] == pieces(2000, 1016)
    # With its reader waiting, the time does count.
    got, error = read_until(meshvisor.Crashed, client.stream(order(1, 1, "hang")))
    assert got == pieces(1, 1) and "task_ms" in error.message


@each_way
def test_a_timeout_ends_a_stream_that_never_pauses_with_no_gap(supervisor, keys):
    client = connect(emitter.run(supervisor, **keys))
    with pytest.raises(meshvisor.TimedOut):
        for i, piece in enumerate(client.stream(order(-1, 8), timeout=0.2)):
            assert piece == bytes([i % 251]) * 8


@needs_landlock
def test_a_forged_stream_misleads_nobody(supervisor):
    client = connect(emitter.run(supervisor, sandbox=True, task_ms=500))
    for ending in "huge", "part", "beyond":
        got, _ = read_until(meshvisor.Interrupted, client.stream(order(1, 8, ending)))
        assert got in ([], pieces(1, 8))
    read_until(meshvisor.Crashed, client.stream(order(1, 8, "feign")))
    with pytest.raises(meshvisor.Crashed, match="task_ms"):
        client.call(order(0, 0, "feign"))


@needs_landlock
def test_a_keeper_passes_on_no_forged_stream(supervisor):
    client = connect(emitter.run(supervisor, sandbox=True, max_tasks=1))
    for ending in "huge", "part", "beyond":
        _, error = read_until(meshvisor.Failed, client.stream(order(1, 8, ending)))
        assert "wrote over its pieces" in error.message


def test_async_streams_run_side_by_side_and_cancel_with_their_tasks(supervisor):
    program = emitter.run(supervisor, nodes=2)
    client = connect(program)

    async def read(request):
        return [piece async for piece in client.stream_async(request)]

    async def read_for_ever(has_begun):
        async for _ in client.stream_async(order(-1, 4096)):
            has_begun.set()

    async def main():
        endless = asyncio.create_task(read_for_ever(has_begun := asyncio.Event()))
        await has_begun.wait()
        assert await read(order(700, 999, "tail")) == [*pieces(700, 999), b"tail"]
        endless.cancel()
        with pytest.raises(meshvisor.Failed):
            await read(order(1, 1, "fail"))

    python_module.run(main())
    wait_until(lambda: emitter.count(program, "refused") == 1)


def test_call_writes_each_piece_as_it_comes(supervisor):
    program = emitter.run(supervisor)
    call = program.begin_adm("call")
    call.stdin.write(order(2, 3, "wait"))
    call.stdin.close()
    assert PipeReader(call.stdout).read(6) == b"".join(pieces(2, 3))
    program.open_gate(1)
    assert call.wait() == 0
    assert program.adm("call", input=order(2, 3, "crash"), code=5).stdout == b"".join(pieces(2, 3))
    assert json.loads(program.adm("call", "--json", input=order(1, 0, "tail")).stdout)[
        "output"] == "tail"


@pytest.mark.parametrize("how", ["closed", "closed, with SIGPIPE ignored", "killed"])
def test_a_reader_that_goes_frees_the_node(supervisor, how):
    program = emitter.run(supervisor, cancel_ms=FOREVER_MS)
    call = supervisor.begin_adm("call", "test", restore_signals="ignored" not in how)
    call.stdin.write(order(-1, 100))
    call.stdin.close()
    PipeReader(call.stdout).read(1)
    (call.kill if how == "killed" else call.stdout.close)()
    assert call.wait() != 0
    assert program.call(order(1, 1)) == b"\0" and program.status()["crashes"] == 0


def test_map_writes_pieces_to_files_that_have_no_name_until_they_are_whole(supervisor):
    program, folder = emitter.run(supervisor, nodes=2), supervisor.folder
    orders = {"long": order(50, 65531, "tail"), "cut": order(50, 65531, "crash"),
              "none": order(1, 0)}
    for name, request in orders.items():
        (folder / name).write_bytes(request)

    def run(*flags):
        program.adm("map", "--files", "--out-dir", "out", *flags, input=batches.lines(*orders),
                    code=1)
        return batches.statuses(batches.recorded(program))

    assert run(*batches.RESULTS) == ["ok", "crashed", "ok"]
    assert sorted(os.listdir(folder / "out")) == ["long", "none"]
    assert (folder / "out/long").read_bytes() == b"".join(pieces(50, 65531)) + b"tail"
    # Only a file whose hash is right gets replaced.
    (folder / "long").write_bytes(order(2, 2))
    assert run(*batches.RESUME) == ["ok", "crashed", "ok"]
    assert (folder / "out/long").read_bytes() == b"".join(pieces(2, 2))


@pytest.mark.skipif(bool(os.environ.get("SANITIZERS")), reason="the two ASans would clash")
def test_a_pool_streams_what_a_generator_yields():
    def count(number, then=lambda: None):
        yield from ({"i": i} for i in range(number))
        then()

    with meshvisor.Executor(1) as pool:
        assert list(pool.stream(count, 3)) == [{"i": 0}, {"i": 1}, {"i": 2}]
        assert list(pool.stream(iter, [bytes(1 << 20), None])) == [bytes(1 << 20), None]
        got, error = read_until(ZeroDivisionError, pool.stream(count, 2, then=lambda: 1 / 0))
        assert len(got) == 2 and "in count" in str(error.__cause__)
        assert len(read_until(meshvisor.Crashed, pool.stream(count, 2, os.abort))[0]) == 2
        pid = pool.submit(os.getpid).result()
        assert list(itertools.islice(pool.stream(itertools.count), 3)) == [0, 1, 2]
        assert pool.submit(os.getpid).result() == pid

        endless = pool.stream(itertools.count)
        next(endless)
        pool.kill_workers()
        assert "kill_workers" in read_until(meshvisor.Crashed, endless)[1].message
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.stream(count, 1)
