"""max_tasks = 1 with preload: a fresh process for each call, with no part for the supervisor."""

import os
import random
import signal

import pytest

import loader
import ops
import processes
from polling import wait_until
from sandboxes import needs_landlock
from sloppy import ROOM
from submitter import Submitter

KEEPER = {"preload": True, "isolation": "process", "max_tasks": 1}


@pytest.fixture(params=[False, pytest.param(True, marks=needs_landlock)], ids=["free", "sandboxed"])
def keys(request):
    """A sandboxed child has only a copy of the control block, and its keeper passes changes on."""
    return KEEPER | {"sandbox": request.param}


each_way_that_keys_allow = pytest.mark.parametrize(
    "way, keys", [("direct", False), ("relayed", False),
                  pytest.param("direct", True, marks=needs_landlock)], indirect=True)


def waiting_child(program, other_than):
    (nursery,) = processes.children(program.status()["pids"][0])
    (child,) = wait_until(lambda: processes.children(nursery) - {other_than}, "a child")
    return child


def test_each_call_has_a_process_that_has_run_nothing(supervisor, keys):
    program = loader.run(supervisor, nodes=2, **keys)
    spawns, submitter = program.status()["spawns"], Submitter(program)
    submitter.submit_tasks(ops.OP_PID, [0] * 200)
    replies = submitter.drain().values()
    assert len({reply.result for reply in replies if reply.status == "ok"}) == 200
    assert {program.task(ops.LOADER_TASKS) for _ in range(10)} == {1}
    status = program.status()
    assert (status["spawns"], status["crashes"], status["done"]) == (spawns, 0, 211)


def test_payloads_of_any_length_arrive_whole(supervisor, keys):
    program, dice = supervisor.run(request_bytes=4 << 20, **keys), random.Random(12)
    for length in 0, 1, 1024, 1025, 4 << 20, *(dice.randrange(1 << n) for n in range(8, 23)):
        body = dice.randbytes(length)
        assert program.call(body) == body[::-1]
    assert program.task(ops.OP_LOAD, ops.VIEW_INITS) == 1


@each_way_that_keys_allow
def test_a_task_finds_nothing_of_the_last_call(way, keys):
    way.run(**keys)
    assert way.call(b"secret" * 5000, ops.SLOPPY_LITTERS).status == "ok"
    assert way.call(b"30000", ops.SLOPPY_WRITES_NOTHING).data == bytes(30000)
    assert way.call(b"30000", ops.SLOPPY_OVERREADS).data == b"30000".ljust(30000, b"\0")


@pytest.mark.parametrize("op, arg, number, words", [
    (ops.OP_SEGV, 0, signal.SIGSEGV, "null store"), (ops.OP_ABORT, 0, signal.SIGABRT, "abort"),
    (ops.OP_EXIT, 3, 0, "status 3"), (ops.OP_EXIT, 0, 0, "status 0"),
    (ops.OP_PANIC, 4, 0, "panic 4"), (ops.OP_FAULT, 0, None, "VIEW_BOUNDS")])
def test_a_childs_death_is_its_calls_crash(supervisor, keys, op, arg, number, words):
    program = supervisor.run(**keys)
    reply = program.client.task(op, arg)
    assert reply.status == "crashed" and words in reply.message and number in (None, reply.signal)
    assert program.task(ops.OP_NEXT, 1) == 2


def test_failures_keep_their_messages(supervisor, keys):
    program = supervisor.run(request_bytes=ROOM, **keys)
    assert program.client.task(ops.OP_FAIL, 5).message == "failure 5"
    assert "without responding" in program.client.call(b"", ops.REQ_SILENT).message
    assert "RESP_BOUNDS" in program.client.call(b"", ops.REQ_TOO_LONG).message
    failing = supervisor.add("failing", env=["INIT_FAILS=1"], restart="never", **keys)
    assert "init failed: failure 0" in failing.adm("start", code=None).stderr


@each_way_that_keys_allow
def test_a_child_hears_of_a_cancellation(way, keys):
    program = way.run(cancel_ms=0, **keys)
    way.time_out_a_running_call(b"ab", ops.SLOPPY_HEEDS)
    assert way.call(b"next").data == b"next"
    assert way.view_word(ops.VIEW_BUMPS) > 0 and program.status()["crashes"] == 0


def test_a_child_that_hangs_is_killed(supervisor, keys):
    program = supervisor.run(task_ms=300, **keys)
    assert "task_ms" in program.client.task(ops.OP_HANG).message
    wait_until(lambda: len(supervisor.processes()) == 6, "the hung child to be replaced")


def test_a_child_that_dies_while_it_waits_costs_no_call(supervisor, keys):
    program = loader.run(supervisor, **keys)
    child = waiting_child(program, other_than=program.task(ops.OP_PID))
    wait_until(lambda: processes.proc_status(child)["State"][0] == "S", "it to wait")
    nursery = int(processes.proc_status(child)["PPid"])
    os.kill(child, signal.SIGKILL)
    wait_until(lambda: not processes.exists(child), "it to be reaped")
    wait_until(lambda: processes.proc_status(nursery)["State"][0] == "S", "that to be noted")
    assert program.task(ops.OP_PID) != child and program.status()["crashes"] == 0


def test_what_a_task_started_ends_before_the_next_call(supervisor, keys):
    program = supervisor.run(**keys)
    grandchild = program.task(ops.OP_GRANDCHILD)
    assert program.task(ops.OP_NEXT, 1) == 2
    assert not processes.exists(grandchild) and program.status()["crashes"] == 0


def test_the_childrens_cpu_time_is_the_programs(supervisor, keys):
    program = supervisor.run(**keys)
    burnt_ms = sum(program.task(ops.OP_BURN, 100) for _ in range(2))
    program.task(ops.OP_NEXT)
    assert loader.metric(program, "cpu_seconds_total") * 1000 >= burnt_ms


def test_counters_the_view_and_scratch_last_from_call_to_call(supervisor, keys):
    program = supervisor.run(counters=["things"], scratch_bytes=4096, **keys)
    for _ in range(3):
        program.task(ops.OP_COUNT, ops.pair(0, 5))
    program.task(ops.OP_SCRATCH_STORE, ops.pair(8, 9))
    assert [program.task(ops.OP_BUMP) for _ in range(3)] == [1, 2, 3]
    assert program.task(ops.OP_COUNTER, 0) == program.status()["counters"]["things"] == 15
    assert program.task(ops.OP_SCRATCH_LOAD, 8) == 9
    program.adm("scale", 2)
    assert program.task(ops.OP_FACT, ops.FACT_NODES) == 2


def test_a_child_has_no_trace_of_an_earlier_call_anywhere_in_its_memory(supervisor, keys):
    program, secret = supervisor.run(request_bytes=ROOM, **keys), b"a secret" * 4000
    assert program.call(secret) == secret[::-1]
    program.adm("save", supervisor.folder / "pause")  # so that its node has halted, and run again
    child = waiting_child(program, other_than=program.task(ops.OP_PID))
    with open(f"/proc/{child}/mem", "rb", 0) as memory:
        for line in processes.proc_file(child, "maps").decode().splitlines():
            start, end = (int(each, 16) for each in line.split()[0].split("-"))
            if line.split()[1][:2] == "rw" and end - start < 1 << 26:
                memory.seek(start)
                found = memory.read(end - start)
                assert b"a secret" not in found and b"terces a" not in found, line


def test_an_image_whose_fork_handler_crashes_is_no_upgrade(supervisor, keys):
    program = loader.run(supervisor, **keys)
    wait_until(lambda: program.status()["standby_pid"], "the fork ahead of need")
    program.revise(args=["crashing-forks"])
    assert "SIGABRT" in program.adm("upgrade", code=5).stderr
    assert program.task(ops.LOADER_TASKS) == 1


@needs_landlock
def test_a_sandboxed_child_cannot_speak_for_its_keeper(supervisor):
    program = loader.run(supervisor, sandbox=True, **KEEPER)
    for _ in range(20):
        program.task(ops.LOADER_SAY_HALTED)
    assert program.status()["crashes"] == 0
