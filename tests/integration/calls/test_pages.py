"""Payloads on task pages, their memory and leases, and calls that need no supervisor."""

import os
import signal
from pathlib import Path

import pytest

import ops
import plain_host as abi
import processes
import wire
from polling import wait_until
from submitter import MAX_CALLS, Submitter, await_entered
from supervisor import WINDOW

MIB, GIB = 1 << 20, 1 << 30
PAGES = 1024


def page_file_bytes(program):
    """A function that gives the memory which the administrators' page file holds."""
    pid = program.supervisor.pid
    (fd,) = (fd for fd, name in processes.descriptors(pid).items() if "meshvisor-pages" in name)
    return lambda: os.stat(f"/proc/{pid}/fd/{fd}").st_blocks * 512


def available_memory():
    fields = Path("/proc/meminfo").read_text().split()
    return int(fields[fields.index("MemAvailable:") + 1]) * 1024


def lease_every_page(program, *holders):
    """Returns these holders and enough others, whose calls all wait for gate 1."""
    holders = [*holders, *(Submitter(program) for _ in range(PAGES // MAX_CALLS - len(holders)))]
    for holder in holders:
        holder.submit_tasks(ops.OP_GATE, [1] * MAX_CALLS)
        await_entered(program, 1)
    program.wait_for(queued=PAGES - 1)
    return holders


@pytest.mark.parametrize("limit", [1, 1024, 1025, 100_000])
def test_requests_work_up_to_the_limit_which_a_refusal_names(supervisor, limit):
    program = supervisor.run(request_bytes=limit)
    assert program.client.opened.request_limit == limit
    for length in (n for n in (limit, 0, 1, 1023, 1024, 1025, limit) if n <= limit):
        body = os.urandom(length)
        assert program.call(body) == body[::-1]
    reply = program.client.call(bytes(limit + 1))
    assert (reply.status, reply.started) == ("too_large", False)
    assert f"{limit} bytes" in reply.message


@pytest.mark.parametrize("request_bytes, response_bytes",
                         [(100_000, 16), (16, 100_000), (70_000, 2000), (0, 2000)])
def test_the_response_has_a_limit_of_its_own(supervisor, request_bytes, response_bytes):
    program = supervisor.run(request_bytes=request_bytes, response_bytes=response_bytes)
    body = os.urandom(request_bytes)
    assert program.call(body) == body[::-1][:response_bytes]
    assert program.client.call(body + b"x").status == "too_large"
    program.task(ops.OP_ACCESS, ops.pair(ops.TARGET_RESPONSE, ops.ACCESS_LEN))
    assert program.slot.view[ops.VIEW_BUFFER] == response_bytes


@pytest.mark.skipif(available_memory() < 4 * GIB, reason="it needs 2 GiB, and room to spare")
def test_a_request_of_a_gibibyte_works(supervisor):
    reply = Submitter(supervisor.run(request_bytes=GIB)).call(GIB, in_place=True)
    assert (reply.status, reply.length, reply.intact) == ("ok", GIB, True)


@pytest.mark.parametrize("length", [100, 1024, 50_000])
def test_a_reply_on_a_page_can_be_the_next_request(supervisor, length):
    program, body = supervisor.run(request_bytes=max(length, 1024)), os.urandom(length)
    program.call(body)
    for expected in body, body[::-1], body:
        assert program.client.call_with_last_reply().data == expected


def test_idle_memory_goes_back_while_a_held_reply_stays_whole(supervisor):
    program = supervisor.run(request_bytes=16 * MIB)
    used, submitter = page_file_bytes(program), Submitter(program)
    assert submitter.call(8 * MIB + 5).intact
    assert used() > 8 * MIB
    wait_until(lambda: used() < 12 * MIB, "the request's memory to go back")
    held = submitter.held()
    assert (held.length, held.intact) == (8 * MIB + 5, True)
    assert submitter.next(0) is None
    wait_until(lambda: used() < 4 * MIB, "the response's memory to go back")
    assert submitter.call(MIB).intact


def test_memory_goes_back_although_small_calls_keep_the_page_busy(supervisor):
    program = supervisor.run(request_bytes=16 * MIB)
    used, submitter = page_file_bytes(program), Submitter(program)
    assert submitter.call(8 * MIB).intact
    wait_until(lambda: submitter.call(10).intact and used() < 4 * MIB, "the memory to go back")


def test_a_dead_callers_memory_goes_back(supervisor):
    program = supervisor.run(request_bytes=16 * MIB)
    used, submitter = page_file_bytes(program), Submitter(program)
    assert submitter.call(8 * MIB).intact
    submitter.process.kill()
    wait_until(lambda: used() < 4 * MIB, "the memory to go back")


def test_calls_go_on_while_the_supervisor_is_paused(supervisor):
    program = supervisor.run(request_bytes=100_000, task_ms=60_000)
    program.call(b"")
    processes.pause(supervisor.pid)
    for length in range(0, 100_000, 2000):
        body = os.urandom(length)
        assert program.call(body) == body[::-1]
        assert program.task(ops.OP_NEXT, length) == length + 1


def test_a_busy_caller_neither_allocates_nor_enters_the_kernel(supervisor):
    # Small ones, since the supervisor may borrow a page that has an area at any tick.
    program = supervisor.run(request_bytes=1024)
    submitter, lengths = Submitter(program), [0, 64, 1000, 1024]

    def submit_all():
        return [submitter.submit_call(length, in_place=True) for length in lengths]

    submitter.ask("freeze_clock")
    submit_all()  # which leases the pages
    submitter.drain()
    program.occupy(ops.OP_GATE, 1)  # a busy node needs no waking
    if not submitter.ask("seal"):
        pytest.skip("there is no seccomp here")
    sent = submit_all()
    program.open_gate(1)
    replies = [wait_until(lambda: submitter.next(0), "a reply") for _ in sent]
    assert sorted((reply.id, reply.length) for reply in replies) == list(zip(sent, lengths))


def test_direct_calls_show_in_counters_records_done_and_the_trace(supervisor):
    program = supervisor.run(request_bytes=64, counters=["hits"])
    slot, done = program.slot, program.status()["done"]
    words = slot.control[abi.P_DONE], slot.control[abi.P_TRACE_N], slot.record(0)[abi.N_TASKS]
    for _ in range(10):
        program.task(ops.OP_COUNT, ops.pair(0, 3))
    wait_until(lambda: slot.control[abi.P_DONE] >= words[0] + 10, "the last task to be timed")
    assert (slot.control[abi.P_DONE], slot.control[abi.P_TRACE_N],
            slot.record(0)[abi.N_TASKS]) == tuple(word + 10 for word in words)
    assert slot.record(0)[abi.N_LAST_OP] == ops.OP_COUNT
    assert {slot.trace(words[1] + i)[0] for i in range(10)} == {slot.number | ops.OP_COUNT << 16}
    status = program.status()
    assert (status["done"], status["counters"]) == (done + 10, {"hits": 30})
    program.client.task(ops.OP_SEGV)
    assert program.wait_for(state="running")["done"] == done + 10


def test_calls_are_busy_until_a_dead_callers_pages_come_back(supervisor):
    program = supervisor.run(request_bytes=64)
    holders = lease_every_page(program)
    reply = program.client.task(ops.OP_NEXT)
    assert (reply.status, reply.started) == ("busy", False) and str(PAGES) in reply.message

    # The first has the running call. Its child outlives it, and must not keep the lease.
    idler = holders[1].ask("fork_idler")
    holders.pop(1).process.kill()
    program.wait_for(queued=PAGES - 1 - MAX_CALLS)
    assert processes.is_alive(idler)
    assert not any("meshvisor-tasks" in path for path in processes.descriptors(idler).values())
    program.open_gate(1)
    assert program.task(ops.OP_NEXT, 1) == 2
    for holder in holders:
        assert [reply.status for reply in holder.drain().values()] == ["ok"] * MAX_CALLS
    assert program.task(ops.OP_LOAD, ops.VIEW_ENTERED) == PAGES - MAX_CALLS


@pytest.mark.parametrize("crashes", [False, True], ids=["then_more", "then_a_crash"])
def test_pages_that_are_leased_too_late_for_their_call_are_not_lost(supervisor, crashes):
    program = supervisor.run(request_bytes=64)
    submitter = Submitter(program)
    submitter.submit_task(ops.OP_NEXT)
    processes.pause(supervisor.pid)
    submitter.submit_task(ops.OP_NEXT, timeout_ms=0)  # which needs a second page
    os.kill(supervisor.pid, signal.SIGCONT)
    assert sorted(reply.status for reply in submitter.drain().values()) == ["ok", "timed_out"]
    if crashes:  # whose details are asked for on the same link
        assert submitter.task(ops.OP_SEGV).status == "crashed"
    lease_every_page(program, submitter)
    program.open_gate(1)


def test_a_dead_callers_page_is_not_leased_again_while_a_node_holds_it(supervisor):
    program = supervisor.run(request_bytes=4096, nodes=2)
    dead = program.occupy(ops.OP_REQ, ops.REQ_GATE)
    dead.process.kill()
    dead.process.wait()
    heir = Submitter(program)
    assert heir.call(3000).intact
    done = program.status()["done"]
    program.open_gate(ops.REQ_GATE)
    program.wait_for(done=done + 1)
    assert heir.held().intact


def test_a_client_reconnects_after_the_supervisor_is_killed(supervisor):
    program = supervisor.run(request_bytes=4096)
    submitter = Submitter(program)
    running = submitter.submit_task(ops.OP_HANG)
    await_entered(program, 1)
    queued = submitter.submit_task(ops.OP_BUMP)
    supervisor.stop(signal.SIGKILL)
    assert {number: (reply.status, reply.started)
            for number, reply in submitter.drain().items()} == {
        running: ("disconnected", True), queued: ("disconnected", False)}
    supervisor.start()
    program.start()
    assert submitter.task(ops.OP_BUMP).result == 1
    assert submitter.call(4096).intact
    assert program.slot.view[ops.VIEW_ENTERED] == 0


def test_a_client_follows_its_program_to_other_limits_and_paths(supervisor):
    program = supervisor.run(request_bytes=100)
    client = program.client
    assert program.call(b"ab") == b"ba"
    for limit, keys in [(70_000, {"request_bytes": 70_000}), (1024, {"request": WINDOW}),
                        (10, {"request_bytes": 10}), (1024, {"request": WINDOW, "worker": "plain"}),
                        (2000, {"request_bytes": 2000, "isolation": "process"})]:
        program.adm("unload")
        supervisor.run(**keys)
        body = os.urandom(limit)
        reply = client.call(body)
        assert (reply.status, reply.data, reply.request_limit) == ("ok", body[::-1], limit)
        assert client.call(body + b"x").status == "too_large"
        assert program.task(ops.OP_NEXT, 1) == 2


def test_a_ticket_cannot_reach_the_response_of_an_earlier_call(supervisor):
    assert supervisor.run(request_bytes=64, response_bytes=64).call(b"abc") == b"cba"
    connection = supervisor.connect()
    connection.send(wire.TASK, name="test", op=ops.OP_FACT, arg=ops.FACT_HAS_RESPONSE)
    reply = connection.receive()
    assert (reply.status, reply.result) == ("ok", 0)
