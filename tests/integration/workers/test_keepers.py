"""max_tasks = 1 with preload: a fresh process for each call, with no part for the supervisor."""

import os
import random
import signal

import pytest

import loader
import ops
import processes
from polling import wait_until
from sloppy import ROOM, each_local_way
from submitter import Submitter

KEEPER = {"preload": True, "isolation": "process", "max_tasks": 1}


def waiting_child(program, other_than=None):
    keeper = program.status()["pids"][0]
    (child,) = wait_until(lambda: processes.children(keeper) - {other_than}, "a child")
    return child


def test_each_call_has_a_process_that_has_run_nothing(supervisor):
    program = loader.run(supervisor, nodes=2, **KEEPER)
    spawns, submitter = program.status()["spawns"], Submitter(program)
    submitter.submit_tasks(ops.OP_PID, [0] * 200)
    assert len({reply.result for reply in submitter.drain().values() if reply.status == "ok"}) == 200
    assert {program.task(ops.LOADER_TASKS) for _ in range(10)} == {1}
    status = program.status()
    assert (status["spawns"], status["crashes"], status["done"]) == (spawns, 0, 211)


def test_payloads_of_any_length_arrive_whole(supervisor):
    program, dice = supervisor.run(request_bytes=4 << 20, **KEEPER), random.Random(12)
    for length in 0, 1, 1024, 1025, 4 << 20, *(dice.randrange(1 << n) for n in range(8, 23)):
        body = dice.randbytes(length)
        assert program.call(body) == body[::-1]
    assert program.task(ops.OP_LOAD, ops.VIEW_INITS) == 1


@each_local_way
def test_a_task_finds_nothing_of_the_last_call(way):
    way.run(**KEEPER)
    assert way.call(b"secret" * 5000, ops.SLOPPY_LITTERS).status == "ok"
    assert way.call(b"30000", ops.SLOPPY_WRITES_NOTHING).data == bytes(30000)
    assert way.call(b"30000", ops.SLOPPY_OVERREADS).data == b"30000".ljust(30000, b"\0")


@pytest.mark.parametrize("op, arg, number, words", [
    (ops.OP_SEGV, 0, signal.SIGSEGV, "null store"), (ops.OP_ABORT, 0, signal.SIGABRT, "abort"),
    (ops.OP_EXIT, 3, 0, "status 3"), (ops.OP_EXIT, 0, 0, "status 0"),
    (ops.OP_PANIC, 4, 0, "panic 4"), (ops.OP_FAULT, 0, None, "VIEW_BOUNDS")])
def test_a_childs_death_is_its_calls_crash(supervisor, op, arg, number, words):
    program = supervisor.run(**KEEPER)
    reply = program.client.task(op, arg)
    assert reply.status == "crashed" and words in reply.message and number in (None, reply.signal)
    assert program.task(ops.OP_NEXT, 1) == 2


def test_failures_keep_their_messages(supervisor):
    program = supervisor.run(request_bytes=ROOM, **KEEPER)
    assert program.client.task(ops.OP_FAIL, 5).message == "failure 5"
    assert "without responding" in program.client.call(b"", ops.REQ_SILENT).message
    assert "RESP_BOUNDS" in program.client.call(b"", ops.REQ_TOO_LONG).message
    failing = supervisor.add("failing", env=["INIT_FAILS=1"], restart="never", **KEEPER)
    assert "init failed: failure 0" in failing.adm("start", code=None).stderr


@each_local_way
def test_a_child_hears_of_a_cancellation(way):
    program = way.run(cancel_ms=0, **KEEPER)
    way.time_out_a_running_call(b"ab", ops.SLOPPY_HEEDS)
    assert way.call(b"next").data == b"next"
    assert program.slot.view[ops.VIEW_BUMPS] > 0 and program.status()["crashes"] == 0


def test_a_child_that_hangs_is_killed(supervisor):
    program = supervisor.run(task_ms=300, **KEEPER)
    assert "task_ms" in program.client.task(ops.OP_HANG).message
    wait_until(lambda: len(supervisor.processes()) == 5, "the template, two keepers and a child")


def test_a_child_that_dies_while_it_waits_costs_no_call(supervisor):
    program = loader.run(supervisor, **KEEPER)
    child = waiting_child(program, other_than=program.task(ops.OP_PID))
    os.kill(child, signal.SIGKILL)
    assert program.task(ops.OP_PID) != child and program.status()["crashes"] == 0


def test_what_a_task_started_ends_before_the_next_call(supervisor):
    program = supervisor.run(**KEEPER)
    grandchild = program.task(ops.OP_GRANDCHILD)
    assert program.task(ops.OP_NEXT, 1) == 2
    assert not processes.exists(grandchild) and program.status()["crashes"] == 0


def test_the_childrens_cpu_time_is_the_programs(supervisor):
    program = supervisor.run(**KEEPER)
    burnt_ms = sum(program.task(ops.OP_BURN, 100) for _ in range(2))
    program.task(ops.OP_NEXT)
    assert loader.metric(program, "cpu_seconds_total") * 1000 >= burnt_ms
