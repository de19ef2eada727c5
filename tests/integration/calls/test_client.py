"""libmesh-client: its calls, its verdicts and its reconnection."""

import os
import signal

import ops
from polling import wait_until
from processes import descriptors, pause
from supervisor import ENDLESS_BACKOFF, WINDOW, WINDOW_BYTES


def test_a_good_reply_has_no_trace_of_the_bad_one_before_it(supervisor, worker):
    client = supervisor.run(worker=worker, request=WINDOW).client
    assert client.task(ops.OP_SEGV).status == "crashed"
    reply = client.call(b"a\0c")
    assert (reply.status, reply.data, reply.result, reply.started) == ("ok", b"c\0a", 3, True)
    assert (reply.message, reply.signal, reply.crash_id) == ("", 0, 0)
    assert reply.request_limit == WINDOW_BYTES
    client.close()


def test_opening_says_what_is_missing(supervisor):
    opened = supervisor.client("nobody").opened
    assert opened.status == "no_program" and "no such program" in opened.message
    opened = supervisor.client("test", supervisor.folder / "absent").opened
    assert opened.status == "disconnected" and str(supervisor.folder / "absent") in opened.message


def test_a_reply_can_be_the_next_request(supervisor):
    client = supervisor.run(view_bytes=0x41000, request="0x1000:0x20000,0x21000:0x20000").client
    body = bytes(range(256)) * 512
    assert client.call(body).data == body[::-1]
    assert client.call_with_last_reply().data == body


def test_an_unknown_op_fails_and_keeps_the_worker(supervisor, worker):
    program = supervisor.run(worker=worker)
    reply = program.client.task(9999)
    assert (reply.status, reply.started) == ("failed", True) and "9999" in reply.message
    assert program.status()["crashes"] == 0


def test_a_caller_may_not_send_init(supervisor, worker):
    program = supervisor.run(worker=worker)
    reply = program.client.task(ops.OP_INIT)
    assert (reply.status, reply.started) == ("denied", False)
    assert program.task(ops.OP_LOAD, ops.VIEW_INITS) == 1


def test_a_client_follows_its_program_through_stop_unload_and_start(supervisor, worker):
    program = supervisor.run(worker=worker)
    assert program.task(ops.OP_BUMP) == 1
    for command, status in ("stop", "not_running"), ("unload", "no_program"):
        program.adm(command)
        reply = program.client.task(ops.OP_BUMP)
        assert (reply.status, reply.started) == (status, False)
    assert program.start().task(ops.OP_BUMP) == 1


def test_a_late_reply_never_reaches_the_next_call(supervisor, worker):
    program = supervisor.run(worker=worker, request=WINDOW)
    assert program.client.call(b"first", ops.REQ_GATE, timeout_ms=50).status == "timed_out"
    program.client.begin_call(b"second")
    program.open_gate(ops.REQ_GATE)
    assert program.client.reply().data == b"dnoces"


def test_a_call_that_timed_out_in_the_queue_never_runs(supervisor, worker):
    program = supervisor.add(worker=worker, env=["START_NEEDS=key"], **ENDLESS_BACKOFF)
    program.adm("start", code=5)
    reply = program.client.task(ops.OP_BUMP, timeout_ms=20)
    assert reply.status == "timed_out"
    # The library says "perhaps" if the supervisor was too slow to say "no".
    assert not reply.started or "does not answer" in reply.message
    (program.folder / "key").touch()
    assert program.start().task(ops.OP_BUMP) == 1


def test_a_paused_supervisor_cannot_hold_a_caller_past_its_deadline(supervisor):
    program = supervisor.run(worker="plain")
    client = program.client
    pause(supervisor.pid)
    reply = client.task(ops.OP_NEXT, 1, timeout_ms=10)
    os.kill(supervisor.pid, signal.SIGCONT)
    assert (reply.status, reply.started) == ("timed_out", True)
    assert program.task(ops.OP_NEXT, 5) == 6


def test_a_client_reconnects_and_never_sends_a_call_again(supervisor, worker):
    program = supervisor.run(worker=worker, autostart=True)
    idle, busy = program.new_client(), program.occupy()
    supervisor.stop(signal.SIGKILL)
    reply = busy.reply()
    assert (reply.status, reply.started) == ("disconnected", True)
    reply = busy.task(ops.OP_BUMP)
    assert (reply.status, reply.started) == ("disconnected", False)

    supervisor.start()
    assert [client.task(ops.OP_BUMP).result for client in (idle, busy)] == [1, 2]
    assert program.task(ops.OP_LOAD, ops.VIEW_ENTERED) == 0


def test_a_killed_caller_leaves_nothing_in_the_supervisor(supervisor, worker):
    def sockets():
        return sum("socket:" in target for target in descriptors(supervisor.pid).values())

    program = supervisor.run(worker=worker, request=WINDOW)
    running = program.occupy(ops.OP_REQ, ops.REQ_GATE)
    queued = program.new_client().begin_call(b"never", ops.REQ_CRASH)
    program.wait_for(queued=1)
    running.process.kill()
    queued.process.kill()
    wait_until(lambda: sockets() == 3, "all but the listener and the shelf to close")
    program.open_gate(ops.REQ_GATE)
    assert program.call(b"next") == b"txen"
    assert program.status()["crashes"] == 0
