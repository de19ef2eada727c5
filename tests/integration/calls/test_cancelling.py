"""Tasks that nobody waits for, calls' own limits, and calls that meet a shutdown or an unload."""

import os
import signal
import time

import pytest

import ops
import processes
from polling import wait_until
from sloppy import KEYS, each_local_way, each_way
from submitter import Submitter, await_entered
from supervisor import ENDLESS_BACKOFF, FOREVER_MS, WINDOW

CANCEL_MS = 100
PAGES = {"request_bytes": 4096}

each_worker = pytest.mark.parametrize("keys", [
    {"isolation": "thread", **PAGES}, {"worker": "plain"}], ids=["pages", "plain"])


@each_way
def test_a_task_whose_caller_timed_out_is_ended_and_the_program_serves_again(way):
    program = way.run(cancel_ms=CANCEL_MS, restart="never", **ENDLESS_BACKOFF)
    way.time_out_a_running_call(b"the input", ops.SLOPPY_SPINS)
    assert way.call(b"next").data == b"next"
    status = program.wait_for(state="running")
    assert (status["last_crash"]["cause"], status["last_crash"]["signal"]) == ("abandoned", 9)
    assert f"cancel_ms ({CANCEL_MS} ms)" in status["last_crash"]["message"]


@each_local_way
def test_a_dead_callers_task_is_ended_by_default_and_its_report_can_be_replayed(way):
    program, supervisor = way.run(), way.supervisor
    client = program.client.begin_call(b"the input", ops.SLOPPY_SPINS)
    await_entered(program, 1)
    client.process.kill()
    began = time.monotonic()
    assert way.call(b"next").data == b"next"
    assert time.monotonic() - began >= 5
    crash = program.status()["last_crash"]
    assert crash["cause"] == "abandoned"
    assert supervisor.adm("crashes", "--id", crash["id"], "--input").stdout == b"the input"
    assert "was killed after" in supervisor.adm("replay", crash["id"], code=5).stderr


@each_way
def test_a_task_that_heeds_its_cancellation_keeps_its_process(way):
    program = way.run(cancel_ms=FOREVER_MS)
    pid = program.pid
    way.time_out_a_running_call(b"the input", ops.SLOPPY_HEEDS)
    assert way.call(b"next").data == b"next"
    assert (program.slot.view[ops.VIEW_BUMPS], program.pid) == (1, pid)


def test_what_a_cancelled_task_answers_is_never_taken_for_the_answer(supervisor):
    program = supervisor.run(worker="sloppy", **KEYS["direct"])
    submitter, view = Submitter(program), program.slot.view

    def ran_past_its_timeout():
        submitter.submit_call(10, ops.SLOPPY_HEEDS, timeout_ms=100)
        program.call(b"behind it")  # meanwhile its caller does not look
        assert submitter.next().status == "timed_out"
        return view[ops.VIEW_BUMPS]

    wait_until(ran_past_its_timeout)


def test_cancel_ms_of_0_lets_an_abandoned_task_run_to_its_end(supervisor):
    program = supervisor.run(cancel_ms=0, **PAGES)
    program.occupy(ops.OP_GATE, 1).process.kill()
    wait_until(lambda: program.status()["longest_task_ms"] > 1000, "the task to age")
    program.open_gate(1)
    assert program.wait_for(longest_task_ms=0, done=2)["crashes"] == 0


def test_a_task_whose_caller_still_waits_is_left_alone(supervisor):
    program = supervisor.run(cancel_ms=1, **PAGES)
    holder = program.occupy(ops.OP_GATE, 1)
    wait_until(lambda: program.status()["longest_task_ms"] > 300, "the task to age")
    program.open_gate(1)
    assert holder.reply().status == "ok"


@each_worker
def test_the_other_tasks_of_its_process_finish_first(supervisor, keys):
    program = supervisor.run(nodes=3, cancel_ms=1, **keys)
    innocent = program.occupy(ops.OP_GATE, 1)
    program.occupy().process.kill()
    program.wait_for(online=0)
    queued = program.new_client().begin_task(ops.OP_NEXT, 1)
    assert program.wait_for(queued=1)["crashes"] == 0
    program.open_gate(1)
    assert (innocent.reply().status, queued.reply().result) == ("ok", 2)
    assert program.wait_for(online=3, crashes=1)["last_crash"]["cause"] == "abandoned"


def test_a_process_is_kept_if_its_abandoned_task_ends_while_it_waits_for_another(supervisor):
    program = supervisor.run(nodes=2, cancel_ms=1, isolation="thread", **PAGES)
    pid, innocent = program.pid, program.occupy(ops.OP_GATE, 1)
    program.occupy(ops.OP_GATE, 2).process.kill()
    program.wait_for(online=0)
    program.open_gate(2)
    program.wait_for(done=2)
    program.open_gate(1)
    assert innocent.reply().status == "ok"
    assert program.wait_for(online=2)["pids"] == [pid]


def test_a_relayed_call_that_is_given_up_before_a_node_takes_it_never_runs(supervisor):
    program = supervisor.run(worker="sloppy", **KEYS["relayed"])
    paused = program.pid
    processes.pause(paused)
    assert program.client.call(b"x", ops.SLOPPY_SPINS, timeout_ms=20).status == "timed_out"
    os.kill(paused, signal.SIGCONT)
    assert program.call(b"next") == b"next"
    assert program.slot.view[ops.VIEW_ENTERED] == 0


@pytest.mark.parametrize("keys", [
    PAGES, {"request": WINDOW}, {"request": WINDOW, "worker": "plain"}],
    ids=["pages", "ring", "plain"])
def test_a_call_past_its_limit_times_out_once_and_the_next_is_served(supervisor, keys):
    program = supervisor.run(retries=2, **ENDLESS_BACKOFF, **keys)
    submitter = Submitter(program)
    submitter.ask("limit_tasks", 200)
    began = time.monotonic()
    reply = submitter.call(10, arg=ops.REQ_GATE)
    assert time.monotonic() - began >= 0.2
    assert (reply.status, reply.started) == ("timed_out", True) and "(200 ms)" in reply.message
    submitter.ask("limit_tasks", -1)
    submitter.submit_call(10, ops.REQ_GATE)
    wait_until(lambda: program.status()["longest_task_ms"] > 400, "the task to age")
    program.open_gate(ops.REQ_GATE)
    assert submitter.next().intact
    assert program.wait_for(crashes=1)["last_crash"]["cause"] == "task_timeout"


@each_worker
def test_a_limit_does_not_count_the_time_in_the_queue(supervisor, keys):
    program, limit_ms = supervisor.run(**keys), 1000
    program.occupy(ops.OP_GATE, 1)
    submitter = Submitter(program)
    submitter.ask("limit_tasks", limit_ms)
    submitter.submit_task(ops.OP_NEXT, 1)
    wait_until(lambda: program.status()["longest_task_ms"] > 1.5 * limit_ms, "the queue to age")
    program.open_gate(1)
    assert submitter.next().result == 2


@each_worker
def test_a_limits_verdict_does_not_wait_for_the_other_tasks_of_its_process(supervisor, keys):
    program = supervisor.run(nodes=2, **keys)
    innocent, submitter = program.occupy(ops.OP_GATE, 1), Submitter(program)
    submitter.ask("limit_tasks", 50)
    reply = submitter.task(ops.OP_HANG)
    assert (reply.status, reply.started) == ("timed_out", True) and "(50 ms)" in reply.message
    program.open_gate(1)
    assert innocent.reply().status == "ok"
    program.wait_for(crashes=1, online=2)
    submitter.ask("limit_tasks", -1)
    assert submitter.task(ops.OP_NEXT, 1).result == 2


def test_an_upgrade_says_which_task_it_waits_for(supervisor):
    program = supervisor.run(**PAGES)
    program.occupy(ops.OP_GATE, 7)
    upgrading = program.rebuild().begin_adm("upgrade")
    task = f"with op {ops.OP_GATE} and arg 7, which has run for"
    program.wait_for_log(task)
    assert task in program.adm("status", code=None).stdout.decode()
    assert supervisor.json("metrics")["meshvisor_longest_task_seconds"][0]["value"] >= 1
    assert task in processes.PipeReader(upgrading.stderr).line()
    program.open_gate(7)
    supervisor.finish(upgrading)


each_path = pytest.mark.parametrize("path", [PAGES, {"request": WINDOW}], ids=["pages", "ring"])


@each_path
def test_calls_during_a_shutdown_hear_that_and_the_running_one_ends(supervisor, path):
    slow, other = (supervisor.run(name, stop_ms=FOREVER_MS, **path) for name in ("slow", "other"))
    clients = [slow.client, other.client, other.new_client()]
    assert slow.call(b"ab") == other.call(b"ab") == b"ba"
    holder = slow.occupy(ops.OP_REQ, ops.REQ_GATE)
    os.kill(supervisor.pid, signal.SIGTERM)
    wait_until(lambda: "other" not in supervisor.status(), "the idle program to be unloaded")
    for reply in [client.call(b"x") for client in clients] + [supervisor.client("other").opened]:
        assert (reply.status, reply.started) == ("disconnected", False)
        assert "shutting down" in reply.message
    slow.open_gate(ops.REQ_GATE)
    assert holder.reply().status == "ok"
    supervisor.wait()


@each_path
def test_a_busy_caller_hears_of_an_unload_as_no_program(supervisor, path):
    program = supervisor.add(**path)
    for _ in range(15):
        client = program.start().new_client()
        unloading = program.begin_adm("unload")
        while (reply := client.call(b"x")).status == "ok":
            pass
        assert (reply.status, reply.started) == ("no_program", False), reply
        supervisor.finish(unloading)


@each_path
def test_a_paused_supervisor_does_not_hold_up_next_with_a_call_that_has_moved(supervisor, path):
    program = supervisor.run(**path)
    holder, submitter = program.occupy(ops.OP_REQ, ops.REQ_GATE), Submitter(program)
    submitter.submit_call(100)
    program.wait_for(queued=1)
    upgrading = program.revise(request=None, request_bytes=8192).begin_adm("upgrade")
    program.wait_for(online=0)
    program.open_gate(ops.REQ_GATE)
    supervisor.finish(upgrading)
    assert holder.reply().status == "ok"
    processes.pause(supervisor.pid)
    assert submitter.next(0) is None and submitter.next(20) is None
    os.kill(supervisor.pid, signal.SIGCONT)
    assert submitter.next().intact


def test_a_crashs_output_needs_no_answer_from_the_supervisor(supervisor):
    program = supervisor.run(**PAGES)
    submitter = Submitter(program)
    submitter.submit_call(1, ops.REQ_CRASH)
    program.wait_for(crashes=1)
    processes.pause(supervisor.pid)
    assert "its last output" in submitter.next(0).message
