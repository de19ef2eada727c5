"""preload = true: templates and their forks, alone and with the other keys."""

import os
import signal

import pytest

import loader
import ops
import pipes
import processes
from polling import wait_until
from submitter import Submitter, await_progress
from supervisor import ENDLESS_BACKOFF

each_isolation = pytest.mark.parametrize("isolation", ["thread", "process"])


def template_of(program, other_than=None):
    def found():
        pid = program.status()["template_pid"]
        return pid != other_than and pid

    return wait_until(found, "a template")


def crash(program):
    reply = program.client.task(ops.OP_ABORT)
    assert (reply.status, reply.signal) == ("crashed", signal.SIGABRT), reply


@each_isolation
def test_main_runs_once_though_every_tenth_task_crashes(supervisor, isolation):
    program = loader.run(supervisor, nodes=2, isolation=isolation, **ENDLESS_BACKOFF)
    pids = set()
    for _ in range(5):
        pids |= {program.task(ops.OP_PID) for _ in range(9)}
        crash(program)
    status = program.status()
    assert (status["preloaded"], status["not_preloaded_because"]) == (True, None)
    assert loader.history(program, "main") == [status["template_pid"]]
    assert status["template_pid"] not in pids and len(pids) >= 3
    assert f"{status['template_pid']} (template)" in program.adm("status").stdout.decode()


def test_without_the_key_nothing_is_preloaded(supervisor):
    status = supervisor.run().status()
    assert (status["preloaded"], status["not_preloaded_because"]) == (False, None)
    assert status["template_pid"] is None


def test_a_lone_process_has_a_fork_made_ahead(supervisor):
    program = loader.run(supervisor)
    ahead = wait_until(lambda: program.status()["standby_pid"], "the fork")
    crash(program)
    assert program.task(ops.OP_PID) == ahead
    program.adm("scale", 2)
    wait_until(lambda: len(program.status()["pids"]) == 3, "two nodes and the template")


def test_a_standby_is_a_fork_too(supervisor):
    program = loader.run(supervisor, nodes=2, standby=True)
    standby = program.status()["standby_pid"]
    crash(program)
    assert standby in program.wait_for(online=2)["pids"][:2]
    assert len(loader.history(program, "main")) == 1


def test_forks_serve_on_while_their_template_is_replaced(supervisor):
    program = supervisor.run(preload=True, isolation="process", nodes=2, on_crash="reset",
                             restart="never", **loader.QUICK)
    program.task(ops.OP_STORE, ops.pair(ops.VIEW_OWNED, 9))
    held, old = program.occupy(ops.OP_GATE, 1), template_of(program)
    forks = program.status()["pids"][:2]
    os.kill(old, signal.SIGKILL)
    new = template_of(program, other_than=old)
    status = program.status()
    assert status["pids"] == [*forks, new] and status["state"] == "running"
    assert status["last_crash"]["message"].startswith(f"template {old} ")
    program.open_gate(1)
    assert held.reply().status == "ok"
    assert program.task(ops.OP_LOAD, ops.VIEW_OWNED) == 9


def test_calls_wait_for_a_template_that_cannot_start_just_now(supervisor):
    program = loader.run(supervisor, nodes=2, **loader.QUICK)
    (program.folder / "main-fails").touch()
    os.kill(template_of(program), signal.SIGKILL)
    wait_until(lambda: len(loader.history(program, "main")) > 2, "two more tries")
    crash(program)
    crash(program)
    program.client.begin_task(ops.OP_PID)
    (program.folder / "main-fails").unlink()
    assert program.client.reply().status == "ok"


def test_a_main_that_fails_counts_toward_max_failures(supervisor):
    program = loader.add(supervisor, max_failures=3, **loader.QUICK)
    (program.folder / "main-fails").touch()
    program.adm("start", code=None)
    assert "set-up failed" in program.wait_for(state="failed")["last_crash"]["output"]
    assert len(loader.history(program, "main")) == 3


def test_a_template_that_dies_at_every_fork_fails_the_program(supervisor):
    program = loader.add(supervisor, "slowly", "crashing-preparation", max_failures=1)
    program.adm("start", code=None)
    assert program.wait_for(state="failed")["last_crash"]["message"].startswith("template ")


@pytest.mark.parametrize("worker, env", [("loader", []), ("probe", ["INIT_NEEDS=missing"])],
                         ids=["main", "init"])
def test_a_delay_shows_as_backoff_and_costs_no_cpu(supervisor, worker, env):
    program = loader.add(supervisor, worker=worker, env=env, **ENDLESS_BACKOFF)
    (program.folder / "main-fails").touch()
    program.adm("start", code=None)
    assert program.wait_for(state="backoff")["crashes"] == 1
    supervisor.require_rest()


def test_a_template_that_makes_no_fork_is_replaced(supervisor):
    program = loader.add(supervisor, nodes=2, ready_ms=1000, **loader.QUICK)
    program.adm("start", code=None)  # on a slow machine it may take several tries
    program.wait_for(online=2)
    processes.pause(stuck := template_of(program))
    crash(program)
    template_of(program, other_than=stuck)
    program.wait_for(online=2)
    program.wait_for_log(f"template {stuck} was killed, having made no fork")


def test_a_fork_that_dies_with_its_template_is_no_crash_of_its_own(supervisor):
    program = loader.run(supervisor, nodes=2, **loader.QUICK, **loader.PATIENT)
    processes.pause(template := template_of(program))
    crash(program)
    program.wait_for(online=1, spawns=4)
    os.kill(template, signal.SIGKILL)
    assert program.wait_for(online=2)["crashes"] == 2


def test_a_stop_does_not_wait_for_a_fork_that_is_yet_to_be_made(supervisor):
    program = loader.run(supervisor, nodes=2, stop_ms=100, **loader.PATIENT)
    processes.pause(template_of(program))
    crash(program)
    program.adm("stop")
    assert supervisor.processes() == {supervisor.pid}


def test_a_fork_that_is_no_longer_wanted_does_its_template_no_harm(supervisor):
    program = loader.run(supervisor, nodes=2, **loader.PATIENT)
    processes.pause(template := template_of(program))
    scaling = program.begin_adm("scale", 3)
    program.wait_for(spawns=4)
    program.adm("scale", 2)
    os.kill(template, signal.SIGCONT)
    supervisor.finish(scaling, code=None)
    program.adm("scale", 4)
    status = program.status()
    assert (status["template_pid"], status["crashes"]) == (template, 0)
    wait_until(lambda: len(supervisor.processes()) == 6, "the unwanted fork to go")


def test_a_template_is_renewed_after_100_crashes_and_not_again_within_a_minute(supervisor):
    program = loader.run(supervisor, **ENDLESS_BACKOFF)
    first = template_of(program)
    for _ in range(99):
        crash(program)
    assert loader.history(program, "main") == [template_of(program)] == [first]
    crash(program)
    second = template_of(program, other_than=first)
    wait_until(lambda: not processes.exists(first), "the old template to go")
    assert program.status()["crashes"] == 100 and loader.history(program, "exit") == []
    crash(program)
    crash(program)
    assert os.getsid(program.task(ops.OP_PID)) == second


@pytest.mark.parametrize("is_paused", [False, True], ids=["running", "paused"])
def test_a_template_ends_what_tasks_started_when_the_supervisor_is_killed(supervisor, is_paused):
    program = loader.run(supervisor, nodes=2)
    assert processes.is_alive(program.task(ops.LOADER_CHILD))
    if is_paused:
        processes.pause(template_of(program))
    supervisor.stop(signal.SIGKILL)
    wait_until(lambda: not supervisor.processes(), "every process to end")


def test_what_a_fork_started_ends_with_it(supervisor):
    program = supervisor.run(preload=True)
    grandchild = program.task(ops.OP_GRANDCHILD)
    crash(program)
    wait_until(lambda: not processes.exists(grandchild), "the grandchild to go")
    assert program.task(ops.OP_LOAD, ops.VIEW_INITS) == 1


@each_isolation
def test_upgrades_and_rollbacks_under_load(supervisor, isolation):
    program = supervisor.run(nodes=2, isolation=isolation)
    with Submitter(program).load():
        for preload in True, True, False:
            before = program.status()["pids"]
            await_progress(program)
            program.revise(preload=preload).rebuild().adm("upgrade")
            assert program.status()["preloaded"] == preload
            wait_until(lambda: not any(map(processes.exists, before)), "the old pool to go")
        program.adm("rollback")
        await_progress(program)
    status = program.status()
    assert status["preloaded"] and status["crashes"] == 0


def test_an_image_whose_main_fails_leaves_the_old_one(supervisor):
    program = loader.run(supervisor)
    pid = program.task(ops.OP_PID)
    (program.folder / "main-fails").touch()
    assert "set-up failed" in program.rebuild().adm("upgrade", code=5).stderr
    assert program.task(ops.OP_PID) == pid


def test_scaling_forks_and_a_restart_runs_main_again(supervisor):
    program = loader.run(supervisor)
    program.adm("scale", 64)
    assert len(set(program.wait_for(online=64)["pids"])) == 65
    assert len(loader.history(program, "main")) == 1
    program.adm("restart")
    assert len(loader.history(program, "main")) == 2 and program.status()["crashes"] == 0


def test_forks_draw_different_numbers(supervisor):
    program = supervisor.run(preload=True, max_tasks=2)
    assert len({program.task(ops.OP_RAND) for _ in range(8)}) == 8


def test_pipes_between_forks(supervisor):
    source, sink = pipes.pair(supervisor, preload=True)
    source.revise(preload=True).adm("upgrade")
    assert pipes.push(source, 1) == pipes.OK
    crash(source)
    crash(sink)
    assert pipes.push(source, 2) == pipes.OK
    assert pipes.drain(sink) == [1, 2]
    assert source.status()["preloaded"] and sink.status()["preloaded"]
