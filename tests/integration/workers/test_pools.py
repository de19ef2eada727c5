"""Programs of many processes: standby, max_tasks and scale."""

import os
import signal
from collections import Counter

import pytest

import ops
import processes
from polling import wait_until
from submitter import Submitter, await_entered, await_progress
from supervisor import FOREVER_MS, WINDOW

POOL = {"isolation": "process"}
each_isolation = pytest.mark.parametrize("isolation", ["thread", "process"])


def node_variable(pid):
    variables = dict(item.split("=", 1) for item in processes.environment(pid))
    return variables.get("MESHVISOR_NODE")


def pids_when_online(program, nodes):
    return set(program.wait_for(online=nodes, nodes=nodes)["pids"])


def test_each_node_has_a_process_that_knows_its_number(supervisor):
    program = supervisor.run(nodes=4, **POOL)
    pids = pids_when_online(program, 4)
    assert sorted(map(node_variable, pids)) == ["0", "1", "2", "3"]
    for _ in range(3):
        program.occupy(ops.OP_GATE, 1)
    free = program.task(ops.OP_PID)
    assert node_variable(free) == str(program.task(ops.OP_FACT, ops.FACT_NODE))
    assert program.task(ops.OP_FACT, ops.FACT_NODES) == 4
    assert program.task(ops.OP_LOAD, ops.VIEW_INITS) == 1
    program.open_gate(1)


@each_isolation
def test_256_nodes_all_work_at_once(supervisor, isolation):
    program = supervisor.run(nodes=256, isolation=isolation, stop_ms=0)
    assert len(pids_when_online(program, 256)) == (256 if isolation == "process" else 1)
    submitter = Submitter(program)
    submitter.submit_tasks(ops.OP_HANG, [0] * 256)
    await_entered(program, 256)
    program.adm("stop")
    assert [reply.status for reply in submitter.drain().values()] == ["interrupted"] * 256


def test_a_death_leaves_the_other_processes_and_their_calls(supervisor):
    program = supervisor.run(nodes=3, **POOL)
    before = {pid: node_variable(pid) for pid in pids_when_online(program, 3)}
    bystanders = [program.occupy(ops.OP_GATE, 1) for _ in range(2)]
    doomed = program.task(ops.OP_PID)
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    heir = program.task(ops.OP_PID)
    assert pids_when_online(program, 3) == set(before) - {doomed} | {heir}
    assert node_variable(heir) == before[doomed]
    program.open_gate(1)
    assert [client.reply().status for client in bystanders] == ["ok", "ok"]


def test_a_crash_that_resets_the_view_holds_calls_until_init_has_run(supervisor):
    program = supervisor.run(nodes=3, on_crash="reset", **POOL)
    program.task(ops.OP_STORE, ops.pair(ops.VIEW_OWNED, 9))
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    assert program.task(ops.OP_LOAD, ops.VIEW_OWNED) == 0
    assert program.task(ops.OP_LOAD, ops.VIEW_INITS) == 1


@each_isolation
def test_the_standby_takes_over_without_a_new_set_up(supervisor, isolation):
    program = supervisor.add(standby=True, isolation=isolation, env=["START_AWAITS=gate-9"])
    program.open_gate(9)
    spare = program.start().status()["standby_pid"]
    assert node_variable(spare) is None
    assert program.task(ops.OP_PID) != spare
    (program.folder / "gate-9").unlink()
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    assert program.task(ops.OP_PID) == spare
    program.open_gate(9)
    wait_until(lambda: program.status()["standby_pid"] not in (None, spare), "a new standby")


def test_the_standby_finds_the_input_queue_mended(supervisor):
    program = supervisor.run(standby=True, input="0x400:64")
    submitter = Submitter(program)
    holder = program.occupy(ops.OP_GATE, 1)
    submitter.submit_task(ops.OP_STORE, ops.pair(0x400, 5))  # over IQ_HEAD
    submitter.submit_task(ops.OP_SEGV)
    last = submitter.submit_task(ops.OP_FACT, ops.FACT_INPUT_PENDING)
    program.open_gate(1)
    assert holder.reply().status == "ok"
    reply = submitter.drain()[last]
    assert (reply.status, reply.result) == ("ok", 0)


@pytest.mark.parametrize("keys", [{}, {"restart": "never"}, {"max_failures": 1}], ids=str)
def test_a_dead_standby_is_replaced_and_disturbs_no_call(supervisor, keys):
    program = supervisor.run(standby=True, backoff_ms=1, **POOL, **keys)
    holder, spare = program.occupy(ops.OP_GATE, 1), program.status()["standby_pid"]
    os.kill(spare, signal.SIGKILL)
    wait_until(lambda: program.status()["standby_pid"] not in (None, spare), "a new standby")
    assert program.status()["last_crash"]["message"] == f"standby {spare} died of SIGKILL"
    program.open_gate(1)
    assert holder.reply().status == "ok"


@each_isolation
@pytest.mark.parametrize("standby", [False, True], ids=["alone", "standby"])
def test_a_process_does_exactly_max_tasks_and_none_is_dropped(supervisor, isolation, standby):
    program = supervisor.run(nodes=2, isolation=isolation, standby=standby, max_tasks=10,
                             backoff_ms=FOREVER_MS, backoff_max_ms=FOREVER_MS)
    submitter = Submitter(program)
    submitter.submit_tasks(ops.OP_PID, [0] * 200)
    replies = submitter.drain().values()
    assert [reply.status for reply in replies] == ["ok"] * 200
    tasks = sorted(Counter(reply.result for reply in replies).values())
    # Only those that are still running may have done fewer.
    assert set(tasks[2 if isolation == "process" else 0:]) == {10}
    assert program.status()["crashes"] == 0


def test_max_tasks_counts_requests_on_the_ring_too(supervisor):
    program = supervisor.run(request=WINDOW, max_tasks=3)
    first = program.pid
    assert [program.call(b"ab"), program.call(b"cd")] == [b"ba", b"dc"]
    assert program.task(ops.OP_PID) == first
    assert program.task(ops.OP_PID) != first


def test_scaling_a_pool_under_load_leaves_the_other_processes(supervisor):
    program = supervisor.run(nodes=2, **POOL)
    pids = pids_when_online(program, 2)
    with Submitter(program).load():
        for nodes in 5, 3, 1, 4:
            await_progress(program)
            program.adm("scale", nodes)
            before, pids = pids, set(program.status()["pids"])
            assert len(pids) == nodes and (before < pids or pids < before)
            assert program.task(ops.OP_FACT, ops.FACT_NODES) == nodes
    assert program.status()["crashes"] == 0


def test_scaling_threads_under_load_keeps_the_process_and_the_view(supervisor):
    program = supervisor.run(nodes=2)
    pid = program.pid
    with Submitter(program).load():
        for nodes in 40, 1, 4:
            await_progress(program)
            program.adm("scale", nodes)
            assert pids_when_online(program, nodes) == {pid}
            assert program.task(ops.OP_FACT, ops.FACT_NODES) == nodes
    assert program.task(ops.OP_LOAD, ops.VIEW_INITS) == 1


@each_isolation
def test_scaling_down_waits_for_running_calls_beyond_stop_ms(supervisor, isolation):
    program = supervisor.run(nodes=2, isolation=isolation, stop_ms=1)
    holders = [program.occupy(ops.OP_GATE, 1) for _ in range(2)]
    scaling = supervisor.begin_adm("scale", program.name, 1)
    program.wait_for(nodes=1)
    assert program.client.task(ops.OP_NEXT, timeout_ms=50).status == "timed_out"
    assert scaling.poll() is None
    program.open_gate(1)
    assert [holder.reply().status for holder in holders] == ["ok", "ok"]
    supervisor.finish(scaling)


def test_scale_refuses_what_a_program_cannot_have(supervisor):
    pool, plain = supervisor.run("pool", **POOL), supervisor.run("plain", worker="plain")
    for program, nodes, limit in (pool, 257, "256"), (pool, 0, "256"), (plain, 33, "32"):
        refusal = program.adm("scale", nodes, code=None)
        assert refusal.returncode != 0 and limit in refusal.stderr
        assert program.status()["nodes"] == 1


@pytest.mark.parametrize("key, value", [("isolation", "process"), ("request_bytes", 64),
                                        ("response_bytes", 64), ("max_tasks", 5), ("nodes", 33)])
def test_a_plain_worker_fails_with_the_name_of_a_key_that_needs_the_sdk(supervisor, key, value):
    program = supervisor.add(worker="plain", **{key: value})
    assert key in program.adm("start", code=None).stderr
    assert key in program.wait_for(state="failed")["last_crash"]["message"]
    assert program.client.task(ops.OP_NEXT).status == "not_running"
