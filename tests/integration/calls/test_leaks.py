"""No call finds another's bytes, and no bug in one task gives another a wrong answer."""

import os
import random
import shutil
import signal
import socket

import pytest

import ops
import processes
import wire
from polling import wait_until
from sloppy import ROOM, each_way
from supervisor import built

MIB = 1 << 20
NOBODY, SOMEBODY = 65534, 65533
SECRET = b"a secret. "


def secret(length):
    return (SECRET * (length // len(SECRET) + 1))[:length]


@each_way
def test_a_response_that_was_never_written_is_zeros(way):
    way.run()
    for length in 30_000, 200:
        assert way.call(secret(length)).data == secret(length)
        assert way.call(b"%d" % length, ops.SLOPPY_WRITES_NOTHING).data == bytes(length)


@each_way
def test_zeros_follow_a_request(way):
    way.run()
    for length in 30_000, 200:
        assert way.call(secret(length)).data == secret(length)
        body = b"%d" % length
        assert way.call(body, ops.SLOPPY_OVERREADS).data == body.ljust(length, b"\0")


@pytest.mark.parametrize("limit", [500, ROOM, 3 * MIB])
def test_one_clients_calls_leave_nothing_for_each_other(supervisor, limit):
    """The long runs are for the quicker ways that a node takes when calls are alike."""
    program, choose = supervisor.run(worker="sloppy", request_bytes=limit), random.Random(limit)
    for _ in range(12):
        length = choose.choice([1, 100, 1024, 1025, 20_000, ROOM, 2 * MIB]) % limit
        for _ in range(300 if length <= 1024 else 70 if length <= ROOM else 2):
            assert program.call(secret(length)) == secret(length)
        program.call(secret(length), ops.SLOPPY_LITTERS)
        assert program.call(secret(length)) == secret(length)
        for _ in range(70 if limit <= ROOM else 2):
            assert program.call(secret(length // 2), ops.SLOPPY_COUNTS_LEFTOVERS) == b"0"


def saved_input(supervisor, crash_id):
    return supervisor.adm("crashes", "--id", crash_id, "--input").stdout


@each_way
@pytest.mark.parametrize("length", [10, 30_000])
def test_a_retry_a_report_and_a_replay_have_the_request_as_it_was_sent(way, length):
    program = way.run(retries=1)
    reply = way.call(secret(length), ops.SLOPPY_EDITS_AND_ABORTS)
    assert (reply.status, program.status()["crashes"]) == ("crashed", 2)
    assert saved_input(way.supervisor, reply.crash_id) == secret(length)
    assert "SIGABRT" in way.supervisor.adm("replay", reply.crash_id, code=5).stderr


def test_a_request_too_large_to_copy_is_retried_as_it_was_sent(supervisor):
    program = supervisor.run(worker="sloppy", request_bytes=4 * MIB, retries=1)
    reply = program.client.call(secret(2 * MIB + 5), ops.SLOPPY_EDITS_AND_ABORTS)
    assert (reply.status, program.status()["crashes"]) == ("crashed", 2)
    assert saved_input(supervisor, reply.crash_id) == secret(2 * MIB + 5)


def test_code_that_is_not_thread_safe_gives_right_answers(supervisor):
    program = supervisor.run(worker="sloppy", request_bytes=ROOM, nodes=2)
    clients = [program.new_client(), program.new_client()]
    for turn in range(50):
        bodies = [b"turn %d of client %d" % (turn, number) for number in range(2)]
        for client, body in zip(clients, bodies):
            client.begin_call(body, ops.SLOPPY_IS_NOT_THREAD_SAFE)
        assert [client.reply().data for client in clients] == bodies


def test_a_crash_spares_the_slow_call_beside_it(supervisor):
    program = supervisor.run(request_bytes=ROOM, nodes=2)
    innocent = program.occupy(ops.OP_GATE, 1)
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    program.open_gate(1)
    assert innocent.reply().status == "ok"


@pytest.mark.parametrize("byte", [0xFF, 0x00, 0x01, ord("R"), ord("Q")])
@pytest.mark.parametrize("files", ["meshvisor-tasks", "meshvisor-pages", "meshvisor-bell"])
def test_a_program_serves_again_after_a_task_fills_its_files(supervisor, files, byte):
    program = supervisor.run(worker="sloppy", request_bytes=ROOM, nodes=2, backoff_ms=1)
    earlier, calls = program.new_client(), 0

    def serves(client):
        nonlocal calls
        calls += 1
        return client.call(b"abc", timeout_ms=2000).data == b"abc"

    assert serves(earlier)
    program.client.call(b"%d %s" % (byte, files.encode()), ops.SLOPPY_FILLS_MAPPINGS, 2000)
    view = program.slot.view  # the fill itself may have ended that call
    wait_until(lambda: view[ops.VIEW_BUMPS] or program.wait_for(longest_task_ms=0)["crashes"])
    for client in earlier, program.client, program.new_client():
        wait_until(lambda: serves(client), "a call to be answered")
    done = program.wait_for(state="running", online=2)["done"]
    assert program.call(b"abc") == b"abc"
    assert 3 <= done < program.status()["done"] <= calls + 3  # with that, init and the fill


def guest(program, uid):
    supervisor = program.supervisor
    supervisor.folder.chmod(0o755)
    copy = supervisor.folder / "caller"  # the build folder may be closed to that user
    if not copy.exists():
        shutil.copy(built("tests/tools/caller"), copy)
    return supervisor.client(program.name, executable=copy, user=uid, extra_groups=[],
                             group=supervisor.socket.stat().st_gid)


def lease_as(program, uid):
    """A connection of that user's with a page, and the files that came with it."""
    supervisor = program.supervisor
    supervisor.folder.chmod(0o755)
    supervisor.socket.chmod(0o666)
    os.seteuid(uid)
    try:
        connection = supervisor.connect()
    finally:
        os.seteuid(0)
    connection.send(wire.LEASE, name=program.name, length=1)
    return connection, socket.recv_fds(connection.socket, 4096, 8)[1]


def contents(fd):
    return os.pread(fd, 8 * MIB, 0)  # all pages, and the areas of the first few


@processes.needs_root
def test_a_caller_is_given_no_file_that_has_another_users_call(supervisor):
    program = supervisor.run(worker="sloppy", request_bytes=ROOM)
    for client in program.client, guest(program, SOMEBODY):
        assert client.call(secret(100)).data == secret(100)
        assert client.call(secret(30_000)).data == secret(30_000)
    assert not any(SECRET in contents(fd) for fd in lease_as(program, NOBODY)[1])
    assert any(SECRET in contents(fd) for fd in lease_as(program, SOMEBODY)[1])


@processes.needs_root
@pytest.mark.parametrize("byte", [0xFF, 0x01, ord("R"), ord("Q")])
def test_a_caller_that_fills_its_files_harms_no_other_user_and_no_worker(supervisor, byte):
    program = supervisor.run(worker="sloppy", request_bytes=ROOM, nodes=2)
    pids, other = program.wait_for(online=2)["pids"], guest(program, SOMEBODY)
    other.begin_call(b"mine", ops.SLOPPY_WAITS)
    wait_until(lambda: program.slot.view[ops.VIEW_ENTERED], "the task to start")
    for fd in lease_as(program, NOBODY)[1]:
        os.pwrite(fd, bytes([byte]) * min(os.fstat(fd).st_size, 8 * MIB), 0)
    assert program.call(b"abc") == b"abc"
    program.open_gate(1)
    assert other.reply().data == b"mine"
    assert other.call(b"again").data == b"again"
    assert program.status()["pids"] == pids


@processes.needs_root
def test_another_user_calls_with_no_supervisor_and_leaves_no_file_behind(supervisor):
    def files():
        return sum("meshvisor-pages" in name for name in
                   processes.descriptors(supervisor.pid).values())

    program = supervisor.run(worker="sloppy", request_bytes=ROOM)
    for uid in NOBODY, SOMEBODY:  # the second takes the first one's place
        client = guest(program, uid)
        assert client.call(b"first").data == b"first"
        assert files() == 2
        processes.pause(supervisor.pid)
        assert client.call(secret(30_000)).data == secret(30_000)
        os.kill(supervisor.pid, signal.SIGCONT)
        client.close()
        wait_until(lambda: files() == 1, "the user's file to be closed")
