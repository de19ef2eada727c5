"""Tasks, the request window, the input queue, and what programs may do to each other."""

import mmap
import os
import random
import shutil
import socket
import struct
import subprocess
from pathlib import Path

import pytest

import examples
import ops
import plain_host as abi
import wire
from polling import wait_until
from supervisor import ENDLESS_BACKOFF, WINDOW, WINDOW_BYTES


def test_more_tasks_than_the_ring_holds_each_get_their_own_answer(supervisor, worker):
    supervisor.run(worker=worker, nodes=3)
    connection = supervisor.connect()
    for arg in range(300):
        connection.send(wire.TASK, name="test", op=ops.OP_NEXT, arg=arg)
    assert [reply.result for reply in connection.receive_all(300)] == list(range(1, 301))


def test_a_dropped_caller_keeps_its_pages_until_it_hangs_up(supervisor):
    program = supervisor.run(request_bytes=64)
    connection = supervisor.connect()
    for _ in range(4):
        connection.send(wire.LEASE, name="test", length=256)
    connection.socket.sendall(wire.header(wire.MAX_MESSAGE + 1, 0))
    while connection.socket.recv(65536):
        pass
    assert program.client.task(ops.OP_NEXT).status == "busy"
    connection.close()
    wait_until(lambda: program.client.task(ops.OP_NEXT).status == "ok")


@pytest.mark.parametrize("op", [1, 2, 0xFE], ids=["init", "request", "job"])
def test_a_caller_cannot_write_one_of_the_supervisors_ops_on_its_page(supervisor, op):
    assert supervisor.run(request=WINDOW).call(b"another's") == b"s'rehtona"
    connection = supervisor.connect()
    connection.send(wire.LEASE, name="test", length=1)
    files = socket.recv_fds(connection.socket, 4096, 2)[1]
    with mmap.mmap(files[0], 4096, offset=4096) as page:
        struct.pack_into("<QQI", page, 8, 2**64 - 1, 0, op)  # deadline, seed, op
        page[0] = ord("Q")  # the supervisor's next tick tells the nodes
        wait_until(lambda: page[0] not in b"QR", "the call to end")
        assert page[:1] == b"E" and b"callers may not send" in page[:]
    for file in files:
        os.close(file)


def test_short_tasks_pass_a_long_one(supervisor, worker):
    program = supervisor.run(worker=worker, nodes=2)
    slow = program.occupy(ops.OP_GATE, 1)
    assert [program.task(ops.OP_BUMP) for _ in range(60)] == list(range(1, 61))
    program.open_gate(1)
    assert slow.reply().result == 1


@pytest.mark.parametrize("size", [0, 1, WINDOW_BYTES])
def test_a_request_up_to_the_limit_works(supervisor, worker, size):
    body = random.Random(size).randbytes(size)
    assert supervisor.run(worker=worker, request=WINDOW).call(body) == body[::-1]


@pytest.mark.parametrize("size", [WINDOW_BYTES + 1, wire.MAX_PAYLOAD + 1])
def test_a_request_over_the_limit_is_refused_by_name(supervisor, worker, size):
    program = supervisor.run(worker=worker, request=WINDOW)
    reply = program.client.call(bytes(size))
    assert (reply.status, reply.started) == ("too_large", False)
    assert str(WINDOW_BYTES) in reply.message
    assert program.call(b"ab") == b"ba"
    assert program.slot.control.get64(abi.P_REQ_SEQ) == 1


def test_a_task_with_the_requests_op_does_not_rerun_the_last_request(supervisor, worker):
    program = supervisor.run(worker=worker, request=WINDOW)
    assert program.call(b"secret") == b"terces"
    assert program.task(ops.OP_REQ) == 0  # the length of the request that it saw
    assert program.task(ops.OP_REQ, ops.REQ_SILENT) == 0


def test_a_request_needs_a_window(supervisor, worker):
    reply = supervisor.run(worker=worker).client.call(b"")
    assert (reply.status, reply.started) == ("failed", False) and "`request`" in reply.message


def test_an_unanswered_request_fails_and_gets_no_old_response(supervisor, worker):
    program = supervisor.run(worker=worker, request=WINDOW)
    program.call(b"earlier")
    reply = program.client.call(b"x", ops.REQ_SILENT)
    assert (reply.status, reply.started, reply.data) == ("failed", True, b"")


def test_a_response_over_its_window_is_a_fault(supervisor, worker):
    program = supervisor.run(worker=worker, request=WINDOW)
    reply = program.client.call(b"x", ops.REQ_TOO_LONG)
    assert (reply.status, reply.data) == ("crashed", b"") and "RESP_BOUNDS" in reply.message
    assert program.call(b"ab") == b"ba"


def test_requests_take_turns_at_the_window(supervisor, worker):
    supervisor.run(worker=worker, nodes=4, request=WINDOW)
    bodies = [f"request {number}".encode() * number for number in range(80)]
    connection = supervisor.connect()
    for body in bodies:
        connection.send(wire.CALL, body, name="test", length=len(body))
    assert [reply.data[::-1] for reply in connection.receive_all(len(bodies))] == bodies


def test_input_wraps_around_its_queue(supervisor, worker):
    program = supervisor.run(worker=worker, input=16)
    for data in b"eleven byte", b"sixteen bytes \0\xff", b"":
        program.adm("input", input=data)
        assert program.task(ops.OP_INPUT) == ops.input_hash(data)


def test_input_fits_whole_or_is_refused(supervisor, worker):
    program = supervisor.run(worker=worker, input="0x100:16")
    program.adm("input", input=b"ten bytes.")
    assert "6 of its 16" in program.adm("input", input=b"7 bytes", code=1).stderr
    assert "limit of 16" in program.adm("input", input=bytes(17), code=1).stderr
    assert program.task(ops.OP_INPUT) == ops.input_hash(b"ten bytes.")


def test_input_survives_a_crash_but_not_a_reset(supervisor, worker):
    program = supervisor.run(worker=worker, input=16)
    program.adm("input", input=b"kept")
    program.client.task(ops.OP_SEGV)
    assert program.task(ops.OP_INPUT) == ops.input_hash(b"kept")
    program.adm("input", input=b"lost")
    program.adm("reset-view")
    program.adm("input", input=b"new")
    assert program.task(ops.OP_INPUT) == ops.input_hash(b"new")


def test_peek_reads_the_view_and_no_further(supervisor, worker):
    program = supervisor.run(worker=worker)
    program.task(ops.OP_STORE, ops.pair(ops.VIEW_BYTES - 4, 0xBEEF))
    assert program.adm("peek", ops.VIEW_BYTES - 4, 4).stdout == b"\xef\xbe\0\0"
    for off, length in (ops.VIEW_BYTES - 4, 5), (0xFFFFFFFF, 2):
        assert str(ops.VIEW_BYTES) in program.adm("peek", off, length, code=1).stderr


def test_a_program_reads_only_the_views_that_it_names(supervisor, worker):
    reader = supervisor.run("reader", worker, reads=["named"])
    supervisor.run("named").task(ops.OP_STORE, ops.pair(ops.VIEW_OWNED, 42))
    supervisor.run("other")
    assert reader.task(ops.OP_PEER_LOAD, ops.pair(1, ops.VIEW_OWNED)) == 42
    reply = reader.client.task(ops.OP_PEER_LOAD, ops.pair(2, 0))
    assert reply.status == "crashed" and "PEER_VIEW" in reply.message
    supervisor.adm("unload", "named")
    assert reader.task(ops.OP_PEER_LOAD, ops.pair(1, 0)) == ops.REFUSED


def test_a_program_that_reads_all_starts_and_stops_another(supervisor, worker):
    target = supervisor.add("target")
    target.adm("load")
    boss = supervisor.run("boss", worker, reads=["*"])
    for on, state in (1, "running"), (0, "stopped"), (1, "running"):
        assert boss.task(ops.OP_RUN_REQ, ops.pair(0, on)) == 1
        target.wait_for(state=state)
    target.adm("stop")
    boss.task(ops.OP_NEXT)
    assert target.status()["wanted"] == "stopped", "an old request was obeyed again"


def test_asking_again_for_a_start_does_not_end_a_backoff(supervisor):
    target = supervisor.add("target", script="exit 1", **ENDLESS_BACKOFF)
    target.adm("load")
    boss = supervisor.run("boss", reads=["*"])
    for _ in range(2):
        boss.task(ops.OP_RUN_REQ, ops.pair(0, 1))
        supervisor.wait_ticks()
        assert target.wait_for(state="backoff")["spawns"] == 1


def test_other_programs_cannot_ask_for_a_stop(supervisor, worker):
    target = supervisor.run("target")
    assert supervisor.run("reader", worker, reads=["target"]).task(ops.OP_RUN_REQ, 0) == 0
    assert target.slot.control[abi.P_RUN_REQ] == 0


@pytest.mark.skipif(not shutil.which("zstd"), reason="the zstd command is not installed")
def test_the_compress_example_makes_frames_that_zstd_reads(supervisor):
    program = examples.start(supervisor, "compress")
    bodies = [b"", Path(__file__).read_bytes(), random.Random(1).randbytes(1 << 20)]
    frames = [program.adm("call", "--arg", 5, input=body).stdout for body in bodies]
    for body, frame in zip(bodies, frames):
        assert subprocess.check_output(["zstd", "-d"], input=frame) == body
    assert len(frames[1]) < len(bodies[1]) / 2
    status = program.status()
    assert status["counters"] == {"requests": 3}
    assert status["fields"] == {"bytes_in": sum(map(len, bodies)),
                                "bytes_out": sum(map(len, frames))}
