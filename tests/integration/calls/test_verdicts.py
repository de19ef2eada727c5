"""What a call on a task page is told, whatever becomes of it."""

import os
import shutil
import signal
import time

import pytest

import ops
import plain_host
import processes
import wire
from polling import wait_until
from submitter import Submitter, await_entered
from supervisor import FOREVER_MS, WINDOW, built

PAGES = {"request_bytes": 4096}
THREADS = {"isolation": "thread", **PAGES}
POOL = {"isolation": "process", **PAGES}
COUNTED = ops.VIEW_OWNED
NOBODY = 65534
# Long enough that a busy machine does not make a quick task overdue.
TASK_MS = 500

each_path = pytest.mark.parametrize("path", [PAGES, {"request": WINDOW}], ids=["pages", "ring"])


def queue_behind_a_gate(program, count=3):
    """Returns the client that holds the one node, and one with `count` bumps waiting."""
    holder, waiting = program.occupy(ops.OP_GATE, 1), Submitter(program)
    waiting.submit_tasks(ops.OP_BUMP, [COUNTED] * count)
    program.wait_for(queued=count)
    return holder, waiting


def outcomes(submitter):
    return [(reply.status, reply.started) for reply in submitter.drain().values()]


@each_path
def test_a_failed_request_has_its_message_and_keeps_the_worker(supervisor, path):
    program = supervisor.run(**path)
    pid = program.pid
    reply = program.client.call(b"abc", ops.REQ_FAIL)
    assert (reply.status, reply.started, reply.data) == ("failed", True, b"")
    assert f"failure {ops.REQ_FAIL}" in reply.message
    assert program.call(b"abc") == b"cba"
    assert program.pid == pid


def test_a_failed_task_has_its_message_and_result(supervisor):
    reply = supervisor.run(**PAGES).client.task(ops.OP_FAIL, 7)
    assert (reply.status, reply.result, reply.message) == ("failed", 7, "failure 7")


def test_failing_in_init_is_a_crash_that_shows_the_message(supervisor):
    program = supervisor.add(env=["INIT_FAILS=1"], restart="never", **PAGES)
    program.adm("start", code=None)
    crash = program.wait_for(state="failed")["last_crash"]
    assert "in init" in crash["message"] and "init failed: failure 0" in crash["output"]
    assert program.client.task(ops.OP_NEXT).status == "not_running"


def test_failing_under_a_plain_host_is_a_bad_op_and_a_line_of_output(tmp_path):
    with plain_host.PlainHost(tmp_path) as host:
        worker, slot = host.start("probe")
        assert slot.call(ops.OP_FAIL, 7) == plain_host.R_BAD_OP
        assert b"failed: failure 7" in worker.log
        assert slot.call(ops.OP_NEXT, 1) == 2


def test_an_unknown_op_and_a_request_with_no_response_fail(supervisor):
    client = supervisor.run(**PAGES).client
    unknown, silent = client.task(9999), client.call(b"x", ops.REQ_SILENT)
    assert (unknown.status, unknown.started) == ("failed", True) and "9999" in unknown.message
    assert (silent.status, silent.started) == ("failed", True)
    assert "without responding" in silent.message


def test_a_response_beyond_the_limit_is_a_crash(supervisor):
    program = supervisor.run(**PAGES)
    assert program.client.call(b"x", ops.REQ_TOO_LONG).status == "crashed"
    assert program.call(b"ab") == b"ba"


def test_refusals_say_that_the_call_never_started(supervisor):
    program = supervisor.run(**PAGES)
    client = program.client
    refusals = [client.task(ops.OP_INIT), client.call(bytes(4097))]
    program.adm("stop")
    refusals.append(client.call(b"x"))
    program.adm("unload")
    refusals.append(client.call(b"x"))
    supervisor.stop()
    refusals.append(client.call(b"x"))
    assert [reply.status for reply in refusals] == [
        "denied", "too_large", "not_running", "no_program", "disconnected"]
    assert all(reply.message and not reply.started for reply in refusals)


@pytest.mark.parametrize("op, number", [
    (ops.OP_SEGV, signal.SIGSEGV), (ops.OP_ABORT, signal.SIGABRT),
    (ops.OP_OVERFLOW, signal.SIGSEGV), (ops.OP_EXIT, 0)], ids=["segv", "abort", "stack", "exit"])
def test_the_call_that_crashed_is_told_from_the_one_beside_it(supervisor, op, number):
    program = supervisor.run(nodes=2, **THREADS)
    bystander = program.occupy()
    culprit, other = program.client.task(op, 3), bystander.reply()
    assert (culprit.status, culprit.signal, culprit.started) == ("crashed", number, True)
    assert (other.status, other.started) == ("interrupted", True)
    assert culprit.crash_id == other.crash_id == program.status()["last_crash"]["id"]


def test_every_call_has_crashed_when_the_culprit_is_unknown(supervisor):
    program = supervisor.run(nodes=2, **THREADS)
    clients = [program.occupy(), program.occupy()]
    os.kill(program.pid, signal.SIGKILL)
    for reply in (client.reply() for client in clients):
        assert (reply.status, reply.signal) == ("crashed", signal.SIGKILL)


def test_bad_inputs_are_each_named_and_never_delay_the_good_ones(supervisor):
    program = supervisor.run(nodes=2, backoff_ms=FOREVER_MS, backoff_max_ms=FOREVER_MS, **POOL)
    submitter = Submitter(program)
    args = [0] * 999 + [ops.REQ_CRASH] + [0] * 100 + [ops.REQ_CRASH] * 20 + [0] * 100
    for first in range(0, len(args), 200):
        sent = {submitter.submit_call(9, arg): arg for arg in args[first:first + 200]}
        assert {number: (reply.status, reply.intact)
                for number, reply in submitter.drain().items()} == {
            number: ("crashed" if arg else "ok", True) for number, arg in sent.items()}
    assert program.wait_for(online=2)["crashes"] == 21


def test_status_shows_a_streak_of_crashes_until_a_call_is_answered(supervisor):
    program = supervisor.run(**POOL)
    assert len({program.client.call(b"", ops.REQ_CRASH).crash_id for _ in range(5)}) == 5
    assert program.wait_for(state="running")["crashes_in_a_row"] == 5
    program.task(ops.OP_NEXT)
    program.wait_for(crashes_in_a_row=0, crashes=5)


@pytest.mark.parametrize("keys", [THREADS, POOL], ids=["threads", "pool"])
def test_short_tasks_pass_a_long_one(supervisor, keys):
    program = supervisor.run(nodes=2, **keys)
    submitter = Submitter(program)
    long = submitter.submit_task(ops.OP_GATE, 1)
    short = submitter.submit_tasks(ops.OP_NEXT, range(100))
    assert sorted(submitter.next().id for _ in short) == short
    program.open_gate(1)
    assert submitter.next().id == long


def test_a_paused_worker_holds_up_no_call_but_its_own(supervisor):
    program = supervisor.run(nodes=2, **POOL)
    for paused in program.wait_for(online=2)["pids"]:
        program.task(ops.OP_NEXT)  # so that one of them may be searching
        os.kill(paused, signal.SIGSTOP)
        wait_until(lambda: processes.proc_status(paused)["State"][0] == "T", "it to stop")
        assert paused not in {program.task(ops.OP_PID) for _ in range(10)}
        os.kill(paused, signal.SIGCONT)


def test_a_call_given_up_in_the_queue_never_runs(supervisor):
    program = supervisor.run(**PAGES)
    holder = program.occupy(ops.OP_GATE, 1)
    reply = program.client.task(ops.OP_BUMP, COUNTED, timeout_ms=20)
    assert (reply.status, reply.started) == ("timed_out", False)
    program.open_gate(1)
    assert holder.reply().status == "ok"
    assert program.task(ops.OP_BUMP, COUNTED) == 1


def test_a_node_drops_a_call_that_expired_while_its_caller_was_away(supervisor):
    program = supervisor.run(**PAGES)
    submitter = Submitter(program)
    submitter.task(ops.OP_NEXT)
    program.occupy(ops.OP_GATE, 1)
    submitter.submit_task(ops.OP_BUMP, COUNTED, timeout_ms=0)
    program.wait_for(queued=1)
    program.open_gate(1)
    program.wait_for(queued=0)
    assert outcomes(submitter) == [("timed_out", False)]
    assert program.task(ops.OP_LOAD, COUNTED) == 0


def test_a_late_reply_is_never_delivered(supervisor):
    program = supervisor.run(**PAGES)
    submitter = Submitter(program)
    late = submitter.submit_call(2000, ops.REQ_GATE)
    await_entered(program, 1)
    assert submitter.ask("cancel", late) == 0
    fresh = submitter.submit_call(3000)
    program.open_gate(ops.REQ_GATE)
    (reply,) = submitter.drain().values()
    assert (reply.id, reply.length, reply.intact) == (fresh, 3000, True)


def test_a_running_call_that_times_out_says_that_it_started(supervisor):
    program = supervisor.run(**PAGES)
    # A busy machine may let it time out in the queue.
    reply = wait_until(lambda: (r := program.client.task(ops.OP_GATE, 1, 50)).started and r)
    assert reply.status == "timed_out" and "may still go on" in reply.message
    program.open_gate(1)
    assert program.task(ops.OP_NEXT, 41) == 42


@pytest.mark.parametrize("kind, keys", [
    ("probe", POOL), ("probe", {"request": WINDOW}), ("plain", {"request": WINDOW})],
    ids=["pages", "ring", "plain"])
def test_task_ms_kills_a_hung_call_and_the_next_is_served(supervisor, kind, keys):
    program = supervisor.run(worker=kind, task_ms=TASK_MS, **keys)
    began = time.monotonic()
    reply = program.client.call(b"x", ops.REQ_GATE)
    assert time.monotonic() - began >= TASK_MS / 1000
    assert (reply.status, reply.signal, reply.started) == ("crashed", signal.SIGKILL, True)
    assert "task_ms" in reply.message
    assert program.call(b"ab") == b"ba"


def test_task_ms_spares_the_rest_of_a_pool(supervisor):
    program = supervisor.run(nodes=3, task_ms=TASK_MS, **POOL)
    before = set(program.wait_for(online=3)["pids"])
    assert program.client.task(ops.OP_HANG).status == "crashed"
    assert len(before & set(program.wait_for(online=3, spawns=4)["pids"])) == 2


def test_a_pause_of_everything_for_longer_than_task_ms_kills_no_idle_worker(supervisor):
    program = supervisor.run(nodes=2, task_ms=TASK_MS, **POOL)
    pids = program.wait_for(online=2)["pids"]
    program.task(ops.OP_NEXT)
    for pid in (supervisor.pid, *pids):
        os.kill(pid, signal.SIGSTOP)
    time.sleep(1.2 * TASK_MS / 1000)  # the pause is the fault under test
    for pid in (supervisor.pid, *pids):
        os.kill(pid, signal.SIGCONT)
    assert program.status()["crashes"] == 0
    program.task(ops.OP_NEXT)
    assert program.status()["pids"] == pids


def test_a_pause_of_everything_does_not_count_against_a_running_task(supervisor):
    task_ms = 4 * TASK_MS
    program, connection = supervisor.run(task_ms=task_ms, **PAGES), supervisor.connect()
    pid, held = program.pid, program.occupy(ops.OP_GATE, 1)
    time.sleep(task_ms / 8000)  # over one round of the watchdog, which then has the task in hand
    processes.pause(supervisor.pid)
    processes.pause(pid)
    program.open_gate(1)
    time.sleep(task_ms / 1000)  # the pause is the fault under test
    os.kill(supervisor.pid, signal.SIGCONT)
    for _ in range(2):  # and so through a whole turn of its loop, with the task still running
        connection.send(wire.STATUS)
        connection.receive()
    os.kill(pid, signal.SIGCONT)
    assert held.reply().status == "ok" and program.pid == pid


def test_an_idle_program_with_task_ms_wakes_the_supervisor_only_for_its_tick(supervisor):
    def wakes():
        return int(processes.proc_status(supervisor.pid)["voluntary_ctxt_switches"])

    supervisor.run(task_ms=TASK_MS, **PAGES).task(ops.OP_NEXT)
    supervisor.wait_ticks()
    before = wakes()
    supervisor.wait_ticks()
    assert wakes() - before <= 8  # timing tasks takes 20 a second


@each_path
def test_a_call_that_crashes_runs_once_more_for_each_retry(supervisor, path):
    program = supervisor.run(retries=2, **path)
    for calls in 1, 2:
        assert program.client.call(b"x", ops.REQ_CRASH).status == "crashed"
        assert program.status()["crashes"] == 3 * calls


@each_path
def test_a_retry_has_the_same_request(supervisor, path):
    program = supervisor.run(retries=1, **path)
    client = program.occupy(ops.OP_REQ, ops.REQ_GATE)
    os.kill(program.pid, signal.SIGKILL)
    await_entered(program, 2)
    program.open_gate(ops.REQ_GATE)
    reply = client.reply()
    assert (reply.status, reply.data) == ("ok", b"dleh")


@each_path
def test_being_interrupted_uses_no_retry(supervisor, path):
    program = supervisor.run(nodes=2, retries=1, isolation="thread", **path)
    bystander, view = program.occupy(ops.OP_REQ, ops.REQ_GATE), program.slot.view
    while view[ops.VIEW_ENTERED] < 4:
        assert program.client.task(ops.OP_SEGV).status == "crashed"
        program.wait_for(online=2, queued=0)
    program.open_gate(ops.REQ_GATE)
    assert bystander.reply().status == "ok"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_call_that_ends_while_queued_for_a_retry_says_that_it_started(supervisor, number):
    program = supervisor.add(retries=1, env=["START_AWAITS=gate-9"], **PAGES)
    program.open_gate(9)
    client = program.start().occupy()
    (program.folder / "gate-9").unlink()
    os.kill(program.pid, signal.SIGKILL)
    program.wait_for(queued=1)
    supervisor.stop(number)
    reply = client.reply()
    assert (reply.status, reply.started) == ("disconnected", True)


def test_a_call_that_was_given_up_is_not_retried(supervisor):
    program = supervisor.run(retries=5, **PAGES)
    submitter = Submitter(program)
    hung = submitter.submit_task(ops.OP_HANG)
    await_entered(program, 1)
    submitter.ask("cancel", hung)
    os.kill(program.pid, signal.SIGKILL)
    program.wait_for(crashes=1)
    assert program.task(ops.OP_LOAD, ops.VIEW_ENTERED) == 1


def test_queued_calls_survive_a_crash(supervisor):
    program = supervisor.run(**PAGES)
    holder, waiting = queue_behind_a_gate(program)
    os.kill(program.pid, signal.SIGKILL)
    assert holder.reply().status == "crashed"
    assert sorted(reply.result for reply in waiting.drain().values()) == [1, 2, 3]


@pytest.mark.parametrize("command, status", [("stop", "not_running"), ("unload", "no_program")])
def test_stopping_refuses_queued_calls_and_lets_the_running_one_end(supervisor, command, status):
    program = supervisor.run(stop_ms=FOREVER_MS, **PAGES)
    holder, waiting = queue_behind_a_gate(program)
    stopping = supervisor.begin_adm(command, program.name)
    assert outcomes(waiting) == [(status, False)] * 3
    program.open_gate(1)
    assert holder.reply().status == "ok"
    supervisor.finish(stopping)
    assert program.start().task(ops.OP_LOAD, COUNTED) == 0


def test_a_call_that_outlasts_stop_ms_is_interrupted(supervisor):
    program = supervisor.run(stop_ms=20, retries=1, **PAGES)
    holder = program.occupy()
    program.adm("stop")
    reply = holder.reply()
    assert (reply.status, reply.started) == ("interrupted", True) and "stop_ms" in reply.message


def test_queued_calls_survive_a_restart(supervisor):
    program = supervisor.run(stop_ms=20, **PAGES)
    holder, waiting = queue_behind_a_gate(program)
    program.adm("restart")
    assert holder.reply().status == "interrupted"
    assert sorted(reply.result for reply in waiting.drain().values()) == [1, 2, 3]


def test_queued_calls_wait_for_init_when_the_view_is_reset(supervisor):
    program = supervisor.add(nodes=2, stop_ms=20, env=["INIT_AWAITS=gate-9"], **POOL)
    program.open_gate(9)
    program.start().task(ops.OP_STORE, ops.pair(COUNTED, 100))
    (program.folder / "gate-9").unlink()
    program.occupy()
    _, waiting = queue_behind_a_gate(program)
    resetting = supervisor.begin_adm("reset-view", program.name)
    program.wait_for_log("waiting for gate-9")
    assert program.wait_for(online=2)["queued"] == 3
    program.open_gate(9)
    supervisor.finish(resetting)
    assert sorted(reply.result for reply in waiting.drain().values()) == [1, 2, 3]


def test_queued_calls_are_refused_when_the_program_gives_up(supervisor):
    program = supervisor.run(restart="never", **PAGES)
    _, waiting = queue_behind_a_gate(program)
    os.kill(program.pid, signal.SIGKILL)
    assert outcomes(waiting) == [("not_running", False)] * 3


@processes.needs_root
@each_path
def test_only_an_administrator_sees_a_dead_workers_output(supervisor, path):
    program = supervisor.run(**path)
    supervisor.folder.chmod(0o755)
    # The build folder may be closed to that user.
    copy = shutil.copy(built("tests/tools/caller"), supervisor.folder)
    stranger = supervisor.client(program.name, executable=copy, user=NOBODY, extra_groups=[],
                                 group=supervisor.socket.stat().st_gid)
    assert "last words" in program.client.call(b"", ops.REQ_CRASH).message
    reply = stranger.call(b"", ops.REQ_CRASH)
    assert (reply.status, reply.signal) == ("crashed", signal.SIGSEGV) and reply.crash_id > 0
    assert "SIGSEGV" in reply.message and "last words" not in reply.message
