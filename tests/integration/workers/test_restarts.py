"""Crashes: who is told what, what survives, and when the replacement starts."""

import os
import random
import re
import signal
from collections import Counter

import pytest

import ops
import plain_host as abi
import wire
from polling import wait_until
from processes import exists
from supervisor import ENDLESS_BACKOFF, FOREVER_MS, WINDOW

# op, arg, cause, signal, part of the message
DEATHS = {
    "segv": (ops.OP_SEGV, 0, "signal", signal.SIGSEGV, "last words: null store"),
    "abort": (ops.OP_ABORT, 0, "signal", signal.SIGABRT, "died of SIGABRT"),
    "overflow": (ops.OP_OVERFLOW, 0, "signal", signal.SIGSEGV, "last words: stack overflow"),
    "exit-0": (ops.OP_EXIT, 0, "exit", 0, "exited with status 0"),
    "exit-3": (ops.OP_EXIT, 3, "exit", 0, "exited with status 3"),
    "fault": (ops.OP_FAULT, 4, "fault", signal.SIGKILL, "VIEW_BOUNDS"),
}


@pytest.mark.parametrize("death", DEATHS)
def test_the_culprit_is_crashed_and_a_known_bystander_interrupted(supervisor, worker, death):
    op, arg, cause, number, words = DEATHS[death]
    program = supervisor.run(worker=worker, nodes=3, **ENDLESS_BACKOFF)
    pid, bystanders = program.pid, [program.occupy(), program.occupy()]
    reply = program.client.task(op, arg)
    assert (reply.status, reply.signal, reply.started) == ("crashed", number, True)
    assert words in reply.message
    for other in (client.reply() for client in bystanders):
        assert other.status == ("interrupted" if worker == "probe" else "crashed")
        assert (other.crash_id, other.started) == (reply.crash_id, True)
    crash = program.status()["last_crash"]
    assert (crash["id"], crash["cause"], crash["pid"]) == (reply.crash_id, cause, pid)
    assert program.task(ops.OP_PID) != pid
    assert program.task(ops.OP_LOAD, ops.VIEW_ENTERED) == 2


def test_a_panic_tells_its_caller_why(supervisor):
    program = supervisor.run(nodes=2)
    bystander, reply = program.occupy(), program.client.task(ops.OP_PANIC, 17)
    assert (reply.status, bystander.reply().status) == ("crashed", "interrupted")
    assert "status 101" in reply.message and "panic 17" in reply.message


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV])
def test_a_signal_from_outside_blames_every_running_call(supervisor, worker, number):
    program = supervisor.run(worker=worker, nodes=2, **ENDLESS_BACKOFF)
    clients = [program.occupy(), program.occupy()]
    os.kill(program.pid, number)
    replies = [client.reply() for client in clients]
    assert [(reply.status, reply.signal) for reply in replies] == [("crashed", number)] * 2
    assert program.task(ops.OP_NEXT, 1) == 2


def test_calls_that_no_node_had_claimed_survive_in_order(supervisor, worker):
    program = supervisor.run(worker=worker, request=WINDOW)
    held, connection = program.occupy(), supervisor.connect()
    connection.send(wire.CALL, b"abc", name="test", length=3)
    for _ in range(100):
        connection.send(wire.TASK, name="test", op=ops.OP_BUMP)
    os.kill(program.wait_for(queued=101)["pids"][0], signal.SIGKILL)
    request, *tasks = connection.receive_all(101)
    assert (held.reply().status, request.data) == ("crashed", b"cba")
    assert [reply.result for reply in tasks] == list(range(1, 101))


def test_bad_inputs_never_take_a_program_down(supervisor, worker):
    program = supervisor.run(worker=worker, request=WINDOW, max_failures=1, **ENDLESS_BACKOFF)
    replies = [program.client.call(b"bad", ops.REQ_CRASH) for _ in range(20)]
    assert [(reply.status, reply.crash_id) for reply in replies] == [
        ("crashed", number) for number in range(1, 21)]
    assert program.status()["crashes_in_a_row"] == 20
    assert program.call(b"good") == b"doog"
    program.wait_for(crashes=20, crashes_in_a_row=0)


def test_a_worker_that_ran_for_a_second_is_replaced_at_once(supervisor):
    programs = [supervisor.run(name, name, **ENDLESS_BACKOFF) for name in ("plain", "probe")]
    for client in [program.client.begin_task(ops.OP_SLEEP, 1000) for program in programs]:
        client.reply()
    for program in programs:
        os.kill(program.pid, signal.SIGKILL)
        assert program.wait_for(state="running", spawns=2)["crashes"] == 1


def test_the_delay_doubles_to_its_maximum_until_max_failures(supervisor, worker):
    program = supervisor.add(worker=worker, env=["START_NEEDS=key"], backoff_ms=5,
                             backoff_max_ms=30, max_failures=6)
    assert "cannot start without key" in program.adm("start", code=5).stderr
    status = program.wait_for(state="failed")
    assert (status["spawns"], status["crashes_in_a_row"], status["next_start_ms"]) == (6, 6, None)
    log = "\n".join(program.log())
    assert re.findall(r"restarting in (\d+) ms", log) == ["5", "10", "20", "30", "30"]
    assert "max_failures (6)" in log
    (program.folder / "key").touch()
    assert program.start().task(ops.OP_NEXT, 1) == 2


def test_restart_never_fails_the_program_and_refuses_its_queue(supervisor, worker):
    program = supervisor.run(worker=worker, restart="never")
    held, queued = program.occupy(), program.new_client().begin_task(ops.OP_BUMP)
    os.kill(program.wait_for(queued=1)["pids"][0], signal.SIGKILL)
    assert held.reply().status == "crashed"
    for reply in queued.reply(), program.client.task(ops.OP_BUMP):
        assert (reply.status, reply.started) == ("not_running", False)
    assert program.wait_for(state="failed")["spawns"] == 1
    assert program.start().task(ops.OP_BUMP) == 1


@pytest.mark.parametrize("stage", ["START_AWAITS", "INIT_AWAITS"])
def test_a_worker_that_misses_ready_ms_is_killed(supervisor, worker, stage):
    program = supervisor.add(worker=worker, env=[f"{stage}=never"], ready_ms=100, **ENDLESS_BACKOFF)
    assert "ready_ms (100 ms)" in program.adm("start", code=5).stderr
    crash = program.wait_for(state="backoff")["last_crash"]
    assert crash["cause"] == "not_ready" and not exists(crash["pid"])


@pytest.mark.parametrize("command", ["stop", "restart", "unload", "reset-view"])
def test_stop_ms_bounds_the_wait_for_a_hung_task(supervisor, worker, command):
    program = supervisor.run(worker=worker, stop_ms=20)
    pid, hung = program.pid, program.occupy()
    program.adm(command)
    reply = hung.reply()
    assert (reply.status, reply.started, reply.crash_id) == ("interrupted", True, 0)
    assert "stop_ms (20 ms)" in reply.message and not exists(pid)


def test_a_restart_finishes_the_running_call_and_keeps_the_queue(supervisor, worker):
    program = supervisor.run(worker=worker, stop_ms=FOREVER_MS)
    pid, held = program.pid, program.occupy(ops.OP_GATE, 1)
    restart = supervisor.begin_adm("restart", "test")
    program.wait_for(state="stopping")
    program.client.begin_task(ops.OP_PID)
    program.wait_for(queued=1)
    program.open_gate(1)
    supervisor.finish(restart)
    assert held.reply().status == "ok"
    assert program.client.reply().result == program.pid != pid
    assert program.status()["crashes"] == 0


@pytest.mark.parametrize("on_crash, bumps, inits", [("keep", 2, 1), ("reset", 1, 2)])
def test_on_crash_decides_the_fate_of_the_view(supervisor, worker, on_crash, bumps, inits):
    program = supervisor.run(worker=worker, on_crash=on_crash)
    program.task(ops.OP_BUMP)
    program.client.task(ops.OP_SEGV)
    assert (program.task(ops.OP_BUMP), program.log().count("init ran")) == (bumps, inits)


def test_scratch_survives_a_crash_but_not_an_unload(supervisor):
    program = supervisor.run(scratch_bytes=0x10000)
    program.task(ops.OP_SCRATCH_STORE, ops.pair(0xFFFC, 99))
    program.client.task(ops.OP_SEGV)
    assert program.task(ops.OP_SCRATCH_LOAD, 0xFFFC) == 99
    program.adm("unload")
    assert program.start().task(ops.OP_SCRATCH_LOAD, 0xFFFC) == 0


def test_rand_does_not_repeat_across_tasks_crashes_or_programs(supervisor):
    first, second = supervisor.run("first"), supervisor.run("second")
    drawn = [program.task(ops.OP_RAND) for program in (first, second) for _ in range(4)]
    first.client.task(ops.OP_SEGV)
    drawn += [first.task(ops.OP_RAND) for _ in range(4)]
    assert len(set(drawn)) == len(drawn)


@pytest.mark.parametrize("target", ["header", "table", "neighbour"])
def test_a_stray_pointer_faults_at_home(supervisor, target):
    if os.sysconf("SC_PAGE_SIZE") > 4096 and target != "neighbour":
        pytest.skip("with large pages, the control blocks share a page with the table")
    neighbour = supervisor.run("neighbour", view_bytes=0x20000)
    off = {"header": 0, "table": 0x1000 + abi.PT_NAME, "neighbour": abi.VIEW_HEAP}[target]
    before = supervisor.mailbox[off]
    reply = supervisor.run().client.task(ops.OP_STRAY, off)
    assert (reply.status, reply.signal) == ("crashed", signal.SIGSEGV)
    assert (supervisor.mailbox[off], neighbour.status()["crashes"]) == (before, 0)


def kill_under_load(pid, clients, connection, words, chance):
    """Sends tasks that each count in a word of their own, and returns {word: reply}."""
    called = [(next(words), client) for client in clients * 20]
    piped = [next(words) for _ in called]
    kill_after = chance.choice(piped)
    for (word, client), other in zip(called, piped):
        client.begin_task(ops.OP_BUMP, word)
        connection.send(wire.TASK, name="test", op=ops.OP_BUMP, arg=other)
        if other == kill_after:
            os.kill(pid, signal.SIGKILL)
    return ({word: client.reply() for word, client in called}
            | dict(zip(piped, connection.receive_all(len(piped)))))


def test_no_task_runs_twice_however_its_worker_is_killed(supervisor, worker):
    rounds, nodes, chance = 25, 3, random.Random(2)
    program = supervisor.run(worker=worker, nodes=nodes, view_bytes=0x10000, policy="continuous",
                             backoff_ms=1, backoff_max_ms=1)
    view, connection = program.slot.view, supervisor.connect()
    clients = [program.new_client() for _ in range(3)]
    words, replies = iter(range(ops.VIEW_OWNED, 0x10000, 4)), {}
    for crashes in range(rounds):
        pid = program.wait_for(state="running", crashes=crashes)["pids"][0]
        # Counting is so quick that a kill often misses it. This task is sure to be hit. It holds
        # up the ring, too, so every other round goes without.
        held = program.occupy() if crashes % 2 else None
        replies |= kill_under_load(pid, clients, connection, words, chance)
        assert not held or held.reply().status == "crashed"

    program.wait_for(state="running", crashes=rounds)
    assert view[ops.VIEW_ENTERED] == rounds // 2
    outcomes = Counter((reply.status, reply.result, view[word]) for word, reply in replies.items())
    assert outcomes.keys() <= {("ok", 1, 1), ("crashed", 0, 0), ("crashed", 0, 1)}
    assert outcomes["ok", 1, 1] >= len(replies) - nodes * rounds


def test_a_hung_worker_under_a_wrapper_script_does_not_outlive_a_killed_supervisor(supervisor):
    program = supervisor.run(script=f'"{abi.worker_path("probe")}"\nexit $?')
    program.occupy()
    supervisor.stop(signal.SIGKILL)
    wait_until(lambda: not supervisor.processes(), "the worker to go", timeout=10)
