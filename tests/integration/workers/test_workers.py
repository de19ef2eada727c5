"""The test workers do what ops.h says, since the supervisor's tests take that on trust."""

import os
import resource
import signal
from pathlib import Path

import pytest

import ops
import plain_host as abi
from polling import wait_until


@pytest.fixture(params=["plain", "probe"])
def name(request):
    return request.param


@pytest.fixture
def cores_allowed():
    before = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (before[1], before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_CORE, before)


def test_simple_ops_return_their_results(host, name):
    worker, slot = host.start(name)
    assert slot.call(ops.OP_NEXT, 41) == 42
    assert slot.call(ops.OP_PID) == worker.process.pid
    assert slot.call(ops.OP_SLEEP, 2) == 2
    assert [slot.call(ops.OP_BUMP), slot.call(ops.OP_BUMP), slot.view[ops.VIEW_BUMPS]] == [1, 2, 2]
    slot.call(ops.OP_STORE, ops.pair(300, 77))
    assert slot.call(ops.OP_LOAD, 300) == slot.view[300] == 77


def test_policy_tasks_are_counted_with_their_args(host, name):
    _, slot = host.start(name)
    assert [slot.call(ops.OP_TASK, arg) for arg in (0, 2, 37)] == [0, 2, 37]
    assert (slot.view[ops.VIEW_TASKS], slot.view[ops.VIEW_ARGS]) == (3, 0b100101)


def test_a_gate_or_a_hang_holds_only_its_own_node(host, name):
    _, slot = host.start(name, nodes=3)
    hung, gated = slot.publish(ops.OP_HANG), slot.publish(ops.OP_GATE, 7)
    wait_until(lambda: slot.view[ops.VIEW_ENTERED] == 2)
    assert slot.call(ops.OP_NEXT, 1) == 2
    assert not slot.is_marked(gated)
    host.open_gate(7)
    assert slot.collect(gated) == 7
    assert not slot.is_marked(hung)


@pytest.mark.parametrize("op, arg, status, words", [
    (ops.OP_SEGV, 0, -signal.SIGSEGV, "null store"),
    (ops.OP_ABORT, 0, -signal.SIGABRT, "abort"),
    (ops.OP_OVERFLOW, 0, -signal.SIGSEGV, "stack overflow"),
    (ops.OP_EXIT, 7, 7, "exit"),
    (ops.OP_REQ, ops.REQ_CRASH, -signal.SIGSEGV, "null store"),
])
def test_a_crash_leaves_last_words_and_no_core(host, name, cores_allowed, op, arg, status, words):
    worker, slot = host.start(name)
    ticket = slot.publish(op, arg)
    assert worker.wait() == status
    assert worker.log == f"last words: {words}\n".encode()
    assert not slot.is_marked(ticket)
    assert list(host.folder.iterdir()) == [worker.log_path]


def test_output_reaches_the_log_before_the_mark(host, name):
    worker, slot = host.start(name)
    slot.call(ops.OP_PRINT, 5)
    slot.call(ops.OP_FLOOD, 2)
    assert worker.log == b"line 5\n" + b"x" * (2 << 20)


def test_binary_output_holds_escapes_nuls_and_invalid_utf8(host, name):
    worker, slot = host.start(name)
    slot.call(ops.OP_PRINT_BINARY)
    assert all(part in worker.log for part in (b"\x1b[2J", b"\0", b"\xff", b"after\n"))


def test_a_worker_serves_on_with_its_output_closed(host, name):
    worker, slot = host.start(name)
    slot.call(ops.OP_CLOSE_OUTPUT)
    slot.call(ops.OP_PRINT)
    assert slot.call(ops.OP_NEXT, 1) == 2
    assert worker.log == b""


def test_a_grandchild_detaches_ignores_sigterm_and_keeps_stdout(host, name):
    worker, slot = host.start(name)
    pid = slot.call(ops.OP_GRANDCHILD)
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        ignored = next(int(line.split()[1], 16) for line in lines if line.startswith("SigIgn:"))
        assert ignored >> (signal.SIGTERM - 1) & 1
        assert os.getsid(pid) == pid
        assert worker.log_path.samefile(f"/proc/{pid}/fd/1")
    finally:
        os.kill(pid, signal.SIGKILL)


def test_trashing_the_control_block_spares_its_neighbours(host, name):
    _, slot = host.start(name)
    slot.call(ops.OP_TRASH_BLOCK, 0xAB)
    assert slot.control[abi.P_LAUNCHES] == slot.control[0x7FC] == 0xABABABAB
    assert slot.control[-4] == slot.control[0x800] == 0


def test_trashing_the_mailbox_with_a_seed_reaches_both_ends(host, name):
    _, slot = host.start(name)
    slot.call(ops.OP_TRASH_ALL, 1000)
    assert host.box[abi.H_MAGIC] != abi.MAGIC
    assert len(set(host.box.read(abi.MAILBOX_BYTES - 64, 64))) > 16


def test_start_up_fails_until_a_file_exists(host, name):
    env = {"START_NEEDS": "licence"}
    assert host.spawn(name, env).wait() == 1
    (host.folder / "licence").touch()
    assert host.spawn(name, env).next_status() == "ready 1"


def test_start_up_waits_for_a_file(host, name):
    worker = host.spawn(name, {"START_AWAITS": "go"})
    wait_until(lambda: b"waiting for go\n" in worker.log)
    (host.folder / "go").touch()
    assert worker.next_status() == "ready 1"


def test_init_crashes_until_a_file_exists(host, name):
    env = {"INIT_NEEDS": "licence"}
    worker, slot = host.start(name, env)
    slot.publish(ops.OP_INIT)
    assert worker.wait() == -signal.SIGSEGV
    (host.folder / "licence").touch()
    host.ready(name, env=env).run(slot)
    assert slot.call(ops.OP_INIT) == 0
    assert slot.view[ops.VIEW_INITS] == 2


def test_init_waits_for_a_file(host, name):
    worker, slot = host.start(name, {"INIT_AWAITS": "go"})
    ticket = slot.publish(ops.OP_INIT)
    wait_until(lambda: b"waiting for go\n" in worker.log)
    assert not slot.is_marked(ticket)
    (host.folder / "go").touch()
    assert slot.collect(ticket) == 0
