"""The tasks that the supervisor publishes by itself."""

import os
import signal
import time

import pytest

import ops
import plain_host as abi
from polling import wait_until
from processes import pause


def wait_for_tasks(view, count):
    wait_until(lambda: view[ops.VIEW_TASKS] >= count, f"{count} tasks")


def unmarked_tickets(slot):
    tail = slot.control.get64(abi.P_RING_TAIL)
    return [t for t in range(max(0, tail - abi.RING), tail) if not slot.is_marked(t)]


def test_on_demand_publishes_nothing_but_init(supervisor):
    programs = [supervisor.run(name, name, fanout=4) for name in ("plain", "probe")]
    supervisor.wait_ticks()
    assert [program.slot.control.get64(abi.P_RING_TAIL) for program in programs] == [1, 1]


@pytest.mark.parametrize("policy", [{"policy": "continuous"}, {"policy": "periodic", "hz": 500}],
                         ids=["continuous", "periodic"])
def test_batches_count_from_zero_and_callers_still_get_in(supervisor, worker, policy):
    program = supervisor.run(worker=worker, nodes=2, fanout=5, **policy)
    view = program.slot.view
    wait_for_tasks(view, 50)
    assert view[ops.VIEW_ARGS] == 0b11111
    assert program.task(ops.OP_NEXT, 1) == 2


def test_args_start_at_the_word_that_the_manifest_names(supervisor, worker):
    program = supervisor.add(worker=worker, policy="continuous", fanout=3,
                             arg=f"view_u32:{ops.VIEW_OWNED}")
    program.adm("load")
    view = program.slot.view
    view[ops.VIEW_OWNED] = 8
    program.start()
    wait_until(lambda: view[ops.VIEW_ARGS] == 0b111 << 8, "args 8 to 10")
    view[ops.VIEW_OWNED] = 20
    wait_until(lambda: view[ops.VIEW_ARGS] == 0b111 << 8 | 0b111 << 20, "args 20 to 22")


@pytest.mark.parametrize("in_flight, expected", [("batch", 3), ("free", 4)])
def test_only_a_free_policy_replaces_a_ticket_at_once(supervisor, in_flight, expected):
    """The worker never looks at the ring. The test serves init, and then one ticket of four."""
    program = supervisor.add(script="echo ready 1 >&3; exec cat", policy="continuous", fanout=4,
                             in_flight=in_flight, stop_ms=1)
    program.begin_start()
    slot = program.slot
    program.wait_for_log("run 1 0")
    slot.control[abi.P_ONLINE] = 1
    for ticket, tail in (0, 1), (1, 5):
        wait_until(lambda: slot.control.get64(abi.P_RING_TAIL) == tail, f"{tail} tickets")
        slot.control[abi.P_RING_HEAD] = ticket + 1
        abi.fence()
        slot.control[abi.P_MARKS + 4 * ticket] = ticket + 1
    program.wait_for(done=2)
    assert len(unmarked_tickets(slot)) == expected


def test_periodic_never_runs_faster_than_hz_even_after_a_pause(supervisor, worker):
    """A slow machine only lowers the count."""
    hz = 100
    program = supervisor.run(worker=worker, policy="periodic", hz=hz)
    slot, pid = program.slot, program.pid
    pause(pid)
    paused = time.monotonic()
    wait_until(lambda: time.monotonic() > paused + 20 / hz, "twenty beats to be missed")
    assert len(unmarked_tickets(slot)) <= 1
    began, before = time.monotonic(), slot.view[ops.VIEW_TASKS]
    os.kill(pid, signal.SIGCONT)
    wait_for_tasks(slot.view, before + 15)
    assert 15 <= (time.monotonic() - began) * hz + 4


def test_a_policy_ends_with_a_stop_and_resumes_after_a_crash(supervisor, worker):
    program = supervisor.run(worker=worker, policy="continuous", fanout=32, in_flight="free")
    view = program.slot.view
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    wait_for_tasks(view, view[ops.VIEW_TASKS] + 100)
    program.adm("stop")
    assert (program.status()["queued"], program.status()["crashes"]) == (0, 1)
    program.start()
    wait_for_tasks(view, view[ops.VIEW_TASKS] + 100)
