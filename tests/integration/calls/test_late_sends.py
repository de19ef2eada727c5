"""Relayed calls whose time runs out while the supervisor is not reading."""

import os
import signal

import pytest

import ops
from processes import pause
from submitter import Submitter, await_entered

LARGE = 0x200000  # more than a socket holds


@pytest.fixture
def program(supervisor):
    return supervisor.run(view_bytes=0x1000 + 2 * LARGE, nodes=2, worker="plain",
                          request=f"0x1000:{LARGE},{0x1000 + LARGE}:{LARGE}")


def test_they_leave_the_clients_other_calls_alone(supervisor, program):
    client = Submitter(program)
    patient = client.submit_task(ops.OP_GATE, 1)
    cancelled = client.submit_task(ops.OP_GATE, 1)
    await_entered(program, 2)
    pause(supervisor.pid)
    half_sent = client.submit_call(LARGE, timeout_ms=1)
    unsent = client.submit_task(ops.OP_BUMP, timeout_ms=1)
    client.ask("cancel", cancelled)
    late = [client.next(), client.next()]
    assert [(reply.id, reply.status, reply.started) for reply in late] == [
        (half_sent, "timed_out", True), (unsent, "timed_out", False)]

    os.kill(supervisor.pid, signal.SIGCONT)
    program.open_gate(1)
    reply = client.next()
    assert (reply.id, reply.status) == (patient, "ok")
    assert client.call(LARGE).intact and client.task(ops.OP_BUMP).result == 1


def test_one_that_is_alone_never_runs(supervisor, program):
    client = Submitter(program)
    pause(supervisor.pid)
    reply = client.call(LARGE, timeout_ms=1)
    os.kill(supervisor.pid, signal.SIGCONT)
    assert (reply.status, reply.started) == ("timed_out", False)
    assert client.call(LARGE).intact
