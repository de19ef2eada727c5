"""The supervisor of tests/soak/aged.c, whose 32-bit numbers are all about to wrap."""

import os
import signal

import pytest

import ops
import pipes
import processes
from plain_host import P_COUNTERS, P_DONE, P_RING_HEAD, P_RING_TAIL, RING, U32
from polling import wait_until
from supervisor import WINDOW, built
from test_map import JOBS, parse, require_records
from test_metrics import hits, metric, pushed, traced

STEPS, INBOX_STEPS = 40, 1000  # to the wrap


@pytest.fixture
def aged(unstarted):
    command = [built("tests/soak/aged"), *unstarted.command()[1:]]
    unstarted.command = lambda: command
    return unstarted.start()


def echo(program, times):
    for number in range(times):
        assert program.call(b"%d." % number) == (b"%d." % number)[::-1]


def echo_until_ticket(program, ticket):
    control = program.slot.control
    echo(program, (ticket - control[P_RING_TAIL]) & U32)
    assert control.get64(P_RING_TAIL) == ticket


def test_relayed_calls_and_their_totals_cross_the_wrap(aged, worker):
    program = aged.run(worker=worker, request=WINDOW, nodes=2)
    assert program.slot.control[P_RING_HEAD] == 2**32 - STEPS + 1
    echo_until_ticket(program, 2 * RING)
    status = program.wait_for(done=STEPS + 2 * RING, queued=0)
    assert status["crashes"] == 0 and metric(program, "calls_done_total") == status["done"]
    wait_until(lambda: program.slot.control[P_DONE] == 2 * RING, "P_DONE to wrap")
    wait_until(lambda: len(traced(program)) == 128, "a full trace")


@pytest.mark.parametrize("ticket", [U32 - 1, U32, 0])
def test_a_crash_at_the_wrap_is_pinned_on_its_ticket(aged, worker, ticket):
    program = aged.run(worker=worker, request=WINDOW)
    echo_until_ticket(program, ticket)
    reply = program.client.call(b"", ops.REQ_CRASH)
    assert (reply.status, reply.signal) == ("crashed", signal.SIGSEGV)
    assert f"request {ticket}" in reply.message
    echo(program, 3)
    assert program.status()["crashes"] == 1


def test_a_full_ring_of_job_items_crosses_the_wrap(aged, worker):
    program = aged.run(worker=worker, nodes=3, **JOBS)
    rows = parse(program.adm("map", "--range", "1-200").stdout.decode())
    require_records(rows, 1)
    assert len(rows) == program.task(ops.OP_LOAD, ops.VIEW_TASKS) == 200
    assert program.slot.control[P_RING_HEAD] < 2**31


def test_a_pages_calls_cross_the_wrap(aged):
    program = aged.run(request_bytes=4096)
    tickets = [program.task(ops.OP_FACT, ops.FACT_TICKET) for _ in range(2 * STEPS)]
    assert tickets == [1024 * call & U32 for call in range(-STEPS, STEPS)]
    echo(program, 3)


@pytest.mark.parametrize("calls_before", [STEPS - 2, STEPS - 1, STEPS])
def test_a_page_at_the_wrap_is_retried_as_often_as_any(aged, calls_before):
    program = aged.run(request_bytes=4096, retries=2)
    echo(program, calls_before)
    for crashes in 3, 6:
        assert program.client.call(b"", ops.REQ_CRASH).status == "crashed"
        assert program.status()["crashes"] == crashes
    echo(program, 3)


def test_a_page_that_rests_on_the_wrap_gives_its_memory_back(aged):
    program = aged.run(request_bytes=2**20)
    echo(program, STEPS - 1)
    program.call(bytes(2**20))
    program.client.close()
    (fd,) = (fd for fd, target in processes.descriptors(aged.pid).items() if "-pages" in target)
    wait_until(lambda: os.stat(f"/proc/{aged.pid}/fd/{fd}").st_blocks * 512 < 2**20,
               "the payloads to be given back")


def test_a_counters_total_crosses_the_wrap(aged, worker):
    program = aged.run(worker=worker, counters=["hits"])
    assert hits(program) == 0
    for total in range(STEPS // 2, 2 * STEPS, STEPS // 2):
        program.task(ops.OP_COUNT, ops.pair(0, STEPS // 2))
        assert program.slot.control[P_COUNTERS] == (total - STEPS) & U32
        assert hits(program) == total


def test_input_crosses_the_wrap(aged, worker):
    program = aged.run(worker=worker, input="0x100:32")
    for data in b"first of three, 19.", b"the second has the wrap in it", b"third":
        program.adm("input", input=data)
        assert program.task(ops.OP_INPUT) == ops.input_hash(data)
    assert program.slot.view[0x100] == 53 - STEPS


def test_the_host_skips_a_hole_at_the_wrap_of_a_pipe(aged):
    source, sink = pipes.pair(aged, "plain")
    filler = aged.run("filler", **pipes.FEEDS)
    for number in range(INBOX_STEPS - 1):
        assert pipes.push(filler, number) == pipes.OK and pipes.pop(sink) == number
    source.task(ops.OP_ARM, ops.pair(ops.STEP_MOVED_THE_HEAD, signal.SIGKILL))
    assert source.client.task(ops.OP_PUSH, ops.pair(0, 1)).status == "crashed"
    assert sink.slot.view[pipes.INBOX_OFF + pipes.PI_HEAD] == 0
    assert pipes.push(source, 2) == pipes.OK
    assert wait_until(lambda: pipes.pop(sink), "the record behind the hole") == 2
    assert pipes.listing(aged)["sink"]["skipped"] == 1 and pushed(sink) == INBOX_STEPS + 1
