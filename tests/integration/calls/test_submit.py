"""libmesh-client with many calls in flight: submit, next, cancel, reserve, its fd, and fork."""

import signal

import pytest

import ops
from plain_host import P_DONE
from polling import wait_until
from submitter import MAX_CALLS, Submitter, await_entered
from supervisor import WINDOW, WINDOW_BYTES

COUNTED = ops.VIEW_OWNED
MIB = 1 << 20
LARGE_WINDOW = {"view_bytes": 3 * MIB, "request": f"{MIB}:{MIB},{2 * MIB}:{MIB}"}
PATHS = {
    "direct": {"request_bytes": WINDOW_BYTES},
    "mixed": {"request": WINDOW},  # tasks are direct, and requests relayed
    "relayed": {"request": WINDOW, "worker": "plain"},
}


@pytest.fixture(params=PATHS)
def program(request, supervisor):
    return supervisor.run(**PATHS[request.param])


@pytest.fixture
def submitter(program):
    return Submitter(program)


@pytest.mark.parametrize("polls", [False, True], ids=["waiting", "polling"])
def test_each_submitted_call_gets_its_own_reply(submitter, polls):
    fd = submitter.ask("fd") if polls else None
    expected = {}
    for i in range(MAX_CALLS // 2):
        expected[submitter.submit_task(ops.OP_NEXT, i)] = (i + 1, 0)
        expected[submitter.submit_call(8 * i, in_place=i % 2)] = (8 * i, 8 * i)
    assert submitter.submit_task(ops.OP_NEXT) == 0
    assert submitter.task(ops.OP_NEXT, 7).result == 8, "a call that waits has room of its own"
    assert submitter.ask("in_flight") == MAX_CALLS
    while expected:
        reply = submitter.next_by_polling(fd) if polls else submitter.next()
        assert (reply.status, reply.intact) == ("ok", True)
        assert (reply.result, reply.length) == expected.pop(reply.id)
    assert submitter.next() is None


def test_a_refused_call_gets_a_reply_too(submitter):
    large = submitter.submit_call(WINDOW_BYTES + 1, in_place=True)
    init = submitter.submit_task(ops.OP_INIT)
    assert {number: reply.status for number, reply in submitter.drain().items()} == {
        large: "too_large", init: "denied"}


def test_a_cancelled_call_gets_no_reply_and_never_runs(program, submitter):
    first = submitter.submit_call(1, ops.REQ_GATE)
    await_entered(program, 1)
    cancelled, kept = submitter.submit_call(2, ops.REQ_GATE), submitter.submit_call(3)
    assert submitter.ask("cancel", cancelled) == 2
    assert submitter.ask("cancel", cancelled) == 2
    assert submitter.task(ops.OP_INIT).status == "denied"  # so the supervisor has heard it
    program.open_gate(ops.REQ_GATE)
    assert set(submitter.drain()) == {first, kept}
    assert program.task(ops.OP_LOAD, ops.VIEW_ENTERED) == 1


def test_the_descriptor_tells_of_replies_and_timeouts(program, submitter):
    fd = submitter.ask("fd")
    assert submitter.ask("readable", fd, 0) == 0
    gated = submitter.submit_task(ops.OP_GATE, 1)
    await_entered(program, 1)
    assert submitter.next(0) is None and submitter.next(10) is None
    hurried = submitter.submit_call(1, timeout_ms=20)
    reply = submitter.next_by_polling(fd)
    assert (reply.id, reply.status) == (hurried, "timed_out")
    program.open_gate(1)
    assert submitter.next_by_polling(fd).id == gated
    assert submitter.next(0) is None


def test_the_descriptor_outlasts_the_supervisor(supervisor, program, submitter):
    fd = submitter.ask("fd")
    submitter.submit_task(ops.OP_HANG)
    await_entered(program, 1)
    submitter.submit_call(1)
    supervisor.stop(signal.SIGKILL)
    assert [submitter.next_by_polling(fd).status for _ in range(2)] == ["disconnected"] * 2
    supervisor.start()
    program.start()
    submitter.submit_task(ops.OP_NEXT)
    submitter.submit_call(1)
    assert [submitter.next_by_polling(fd).status for _ in range(2)] == ["ok"] * 2
    assert submitter.ask("fd") == fd


def test_a_forked_child_calls_afresh_and_leaves_its_parents_calls_alone(program, submitter):
    fd = submitter.ask("fd")
    running = submitter.submit_call(100, ops.REQ_GATE)
    await_entered(program, 1)
    queued = submitter.submit_task(ops.OP_BUMP, COUNTED)

    submitter.ask("fork")
    assert {number: reply.status for number, reply in submitter.drain().items()} == {
        running: "disconnected", queued: "disconnected"}
    program.open_gate(ops.REQ_GATE)
    assert submitter.call(200).length == 200
    assert submitter.ask("leave") == 0

    replies = [submitter.next_by_polling(fd) for _ in range(2)]
    assert {(reply.id, reply.status, reply.result, reply.intact) for reply in replies} == {
        (running, "ok", 100, True), (queued, "ok", 1, True)}


def test_a_direct_call_can_follow_a_large_reply_that_was_cancelled(supervisor):
    program = supervisor.run(**LARGE_WINDOW)
    submitter, done = Submitter(program), program.status()["done"]
    relayed = submitter.submit_call(MIB)
    program.wait_for(done=done + 1)
    submitter.ask("cancel", relayed)
    reply = submitter.task(ops.OP_NEXT, 1)
    assert (reply.status, reply.result) == ("ok", 2), reply.message


def test_a_client_that_is_still_submitting_is_not_dropped_for_unread_replies(supervisor):
    program, count = supervisor.run(**LARGE_WINDOW), 100  # the supervisor keeps 64 MiB for it
    submitter, control = Submitter(program), program.slot.control
    for _ in range(count):
        done = control[P_DONE]
        submitter.submit_call(MIB)
        wait_until(lambda: control[P_DONE] > done, "the call to be done")
    assert [(reply.status, reply.length, reply.intact)
            for reply in submitter.drain().values()] == [("ok", MIB, True)] * count
