"""`persist`: views that outlast their supervisor."""

import os
import re
import signal

import pytest

import ops
import pipes
from interceptor import HOLD, Interceptor
from polling import wait_until
from submitter import Submitter, await_progress
from supervisor import FOREVER_MS
from views import await_save, file_of, saved_view, saved_word


def kill_and_start(supervisor):
    supervisor.stop(signal.SIGKILL)
    supervisor.start()


def test_persist_carries_the_view_over_a_restart(supervisor, worker):
    kept, lost = supervisor.run("kept", worker, persist=True), supervisor.run("lost", worker)
    for count, ending in (1, signal.SIGTERM), (2, signal.SIGINT), (3, None):
        assert (kept.task(ops.OP_BUMP), lost.task(ops.OP_BUMP)) == (count, 1)
        assert kept.task(ops.OP_LOAD, ops.VIEW_INITS) == 1
        if ending:
            supervisor.stop(ending)
            supervisor.start()


@pytest.mark.parametrize("commands", [["reset-view"], ["unload", "start"]])
def test_a_view_that_was_given_up_does_not_come_back_after_a_kill(supervisor, commands):
    program = supervisor.run(persist=True)
    program.task(ops.OP_BUMP)
    supervisor.stop()
    supervisor.start()
    for command in commands:
        program.adm(command)
    supervisor.stop(signal.SIGKILL)
    supervisor.start()
    assert program.task(ops.OP_BUMP) == 1


def test_a_view_that_is_reset_during_the_shutdown_does_not_come_back(supervisor):
    program = supervisor.run(persist=True, on_crash="reset", stop_ms=FOREVER_MS)
    program.task(ops.OP_BUMP)
    supervisor.stop()
    supervisor.start()
    program.occupy()
    supervisor.process.terminate()
    os.kill(program.wait_for(state="stopping")["pids"][0], signal.SIGKILL)
    supervisor.wait()
    supervisor.start()
    assert program.task(ops.OP_BUMP) == 1


def test_a_view_that_a_restart_lost_does_not_come_back_with_persist(supervisor):
    program = supervisor.run(persist=True)
    program.task(ops.OP_BUMP)
    for persist, ending in (True, signal.SIGTERM), (False, signal.SIGTERM), (True, signal.SIGKILL):
        program.revise(persist=persist).adm("upgrade")
        supervisor.stop(ending)
        supervisor.start()
    assert program.task(ops.OP_BUMP) == 1


def test_a_damaged_stored_view_is_set_aside(supervisor):
    program = supervisor.run(persist=True)
    program.task(ops.OP_BUMP)
    supervisor.stop()
    path = supervisor.state / "views/test.view"
    path.write_bytes(cut := path.read_bytes()[:-3])
    supervisor.start()
    assert program.task(ops.OP_BUMP) == 1 and program.task(ops.OP_LOAD, ops.VIEW_INITS) == 1
    program.wait_for_log("its view starts afresh")
    assert (supervisor.state / "views/test.view.refused").read_bytes() == cut


def test_a_kill_goes_back_only_to_the_last_save_and_the_log_has_its_age(supervisor, worker):
    program = supervisor.run(worker=worker, persist=True)
    program.task(ops.OP_BUMP)
    await_save(program, ops.VIEW_BUMPS, 1)
    kill_and_start(supervisor)
    assert (program.task(ops.OP_BUMP), program.task(ops.OP_LOAD, ops.VIEW_INITS)) == (2, 1)
    wait_until(lambda: re.search(r"restored as it was at \S+Z, \d+\.\d s ago", supervisor.stderr))


def test_a_view_is_saved_again_only_after_a_change(supervisor):
    program = supervisor.run(persist=True)
    await_save(program, ops.VIEW_INITS, 1)
    first = file_of(program).read_bytes()
    program.task(ops.OP_LOAD)
    supervisor.wait_ticks(4)
    assert file_of(program).read_bytes() == first
    program.task(ops.OP_BUMP)
    await_save(program, ops.VIEW_BUMPS, 1)
    assert program.status()["spawns"] == 1


def test_a_view_is_not_saved_in_the_middle_of_a_task(supervisor, worker):
    program = supervisor.run(worker=worker, persist=True)
    held = program.occupy(ops.OP_GATE, 1)
    supervisor.wait_ticks(2)
    assert not saved_word(program, ops.VIEW_ENTERED)
    program.open_gate(1)
    assert held.reply().status == "ok"
    await_save(program, ops.VIEW_ENTERED, 1)


def test_a_long_task_puts_off_the_save_and_holds_up_no_other_node(supervisor, worker):
    program = supervisor.run(worker=worker, persist=True, nodes=2)
    held = program.occupy(ops.OP_GATE, 1)
    program.wait_for_log("its view is not saved for now: a long task")
    assert program.task(ops.OP_BUMP) == 1 and not saved_word(program, ops.VIEW_ENTERED)
    program.open_gate(1)
    assert held.reply().status == "ok"
    await_save(program, ops.VIEW_BUMPS, 1)
    program.wait_for_log("up to date again")


@pytest.mark.parametrize("keys", [{"worker": "plain"}, {}, {"isolation": "process"}])
def test_a_program_that_never_rests_is_saved_and_fails_no_call(supervisor, keys):
    program = supervisor.run(persist=True, nodes=3, policy="continuous", fanout=8, in_flight="free",
                             **keys)
    with Submitter(program).load():
        await_progress(program)
        program.task(ops.OP_BUMP)
        await_save(program, ops.VIEW_BUMPS, 1)
        await_progress(program)


def test_a_save_does_not_wait_for_a_ring_full_of_slow_tasks(supervisor):
    program = supervisor.add(worker="plain", persist=True).start()
    submitter = Submitter(program)
    submitter.submit_tasks(ops.OP_GATE, range(1, 21))
    wait_until(lambda: program.slot.view[ops.VIEW_ENTERED] == 1, "the first task")

    def is_saved_after_one_more():
        program.open_gate(program.slot.view[ops.VIEW_ENTERED])
        supervisor.wait_ticks()
        return saved_word(program, ops.VIEW_ENTERED)

    assert wait_until(is_saved_after_one_more) < 20
    for gate in range(1, 21):
        program.open_gate(gate)


def test_an_inbox_is_saved_whole_while_records_flow(supervisor):
    flow = {"policy": "continuous", "view_bytes": 0x220000}
    sink = supervisor.run("sink", persist=True, env=["DRAIN=1"], inbox="0x400:512:64",
                          inbox_type="msg", **flow)
    source = supervisor.run("source", persist=True, env=["PUMP_TO=0"], **pipes.FEEDS, **flow)
    received = wait_until(lambda: saved_word(sink, ops.VIEW_RECEIVED))
    source.adm("stop")
    kill_and_start(supervisor)
    wait_until(lambda: pipes.listing(supervisor)["sink"]["waiting"] == 0, "the inbox to drain")
    assert sink.task(ops.OP_LOAD, ops.VIEW_RECEIVED) >= received
    assert sink.task(ops.OP_LOAD, ops.VIEW_WRONG) == 0


@pytest.mark.parametrize("trouble", ["hold", "fail"])
def test_a_bad_disk_holds_up_no_call_and_the_save_follows(unstarted, trouble):
    interceptor, met = Interceptor(), []

    def trip(call):
        if call.change in (None, "open") or "/views/test.view" not in call.path:
            return None
        met.append(call)
        return HOLD if trouble == "hold" else interceptor.strike("fail")

    unstarted.start(prepare=interceptor.install)
    interceptor.decide = trip
    program = unstarted.run(persist=True)
    wait_until(lambda: met, "a save to begin")
    if trouble == "fail":
        program.wait_for_log("its view is not saved for now: cannot")
    assert program.task(ops.OP_LOAD, ops.VIEW_INITS) == 1
    interceptor.release()
    await_save(program, ops.VIEW_INITS, 1)


def test_a_new_view_does_not_overwrite_the_one_that_a_damaged_state_file_lost(unstarted):
    program = unstarted.add(persist=True, autostart=True)
    unstarted.start()
    program.task(ops.OP_BUMP)
    unstarted.stop()
    os.truncate(unstarted.state / "programs.state", 20)
    unstarted.start()
    earlier = unstarted.state / "views/test.view.earlier"
    wait_until(lambda: earlier.exists() and saved_view(program), "the new view's save")
    program.adm("restore", earlier)
    assert program.task(ops.OP_BUMP) == 2
