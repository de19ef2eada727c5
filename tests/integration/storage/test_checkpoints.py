"""meshadm save and restore."""

import os
import random
import signal
import subprocess

import pytest

import ops
from interceptor import HOLD, Interceptor
from polling import wait_until
from submitter import Submitter, await_progress
from supervisor import built

MIB = 1 << 20


def view(program, length=ops.VIEW_BYTES):
    return program.adm("peek", 0, length).stdout


@pytest.fixture
def file(unstarted):
    return unstarted.folder / "checkpoint"


def test_a_restore_brings_back_the_view_and_keeps_the_process(supervisor, worker, file):
    program = supervisor.run(worker=worker, input="0x400:64")
    program.task(ops.OP_BUMP)
    program.adm("input", input=b"queued")
    saved, pid = view(program), program.pid
    program.adm("save", file)
    program.task(ops.OP_BUMP)
    program.task(ops.OP_INPUT)
    program.adm("input", input=b"other")
    program.adm("restore", file)
    assert view(program) == saved and program.task(ops.OP_PID) == pid
    program.adm("input", input=b" and more")
    assert program.task(ops.OP_INPUT) == ops.input_hash(b"queued and more")
    assert program.log().count("init ran") == 1


def test_a_restored_view_needs_no_init(supervisor, file):
    program = supervisor.run()
    program.task(ops.OP_BUMP)
    program.adm("save", file)
    program.adm("unload"), program.adm("load")
    assert "start it first" in program.adm("save", file, code=1).stderr
    program.adm("restore", file)
    assert program.start().task(ops.OP_BUMP) == 2 and program.log().count("init ran") == 1


def test_the_largest_view_goes_round(supervisor, file):
    program, data = supervisor.run(view_bytes=7 * MIB), random.Random(1).randbytes(7 * MIB)
    program.slot.view.write(0, data)
    program.adm("save", file)
    program.adm("reset-view")
    program.adm("restore", file)
    assert view(program, 7 * MIB) == data


def test_an_empty_view_goes_round(supervisor, file):
    program = supervisor.run(worker=built("worker-sdk/examples/compress/compress"), view_bytes=0)
    program.adm("save", file)
    assert supervisor.json("restore", "test", file) == {"status": "ok"}


def test_the_file_is_private_checksummed_zstd(supervisor, file):
    supervisor.run().adm("save", file)
    assert file.stat().st_mode & 0o777 == 0o600
    listing = subprocess.run(["zstd", "-lv", file], capture_output=True, text=True, check=True)
    assert "XXH64" in listing.stdout
    assert subprocess.run(["zstd", "-qt", file]).returncode == 0


def test_a_save_waits_for_running_tasks_and_can_be_given_up(supervisor, worker, file):
    program = supervisor.run(worker=worker, nodes=2, stop_ms=1)
    held = program.occupy(ops.OP_GATE, 1)
    program.adm("save", file, "--timeout", "100ms", code=6)
    waiting = program.begin_adm("save", file)
    program.wait_for(online=0, state="running")
    assert not file.exists()
    program.open_gate(1)
    assert held.reply().status == "ok"
    supervisor.finish(waiting)
    assert program.task(ops.OP_NEXT, 1) == 2 and program.status()["spawns"] == 1


@pytest.mark.parametrize("keys", [{"worker": "plain"}, {"isolation": "process", "standby": True}])
def test_no_call_fails_meanwhile(supervisor, file, keys):
    program = supervisor.run(nodes=3, **keys)
    with Submitter(program).load():
        for command in ["save", "restore"] * 3:
            await_progress(program)
            program.adm(command, file)


DAMAGE = {
    "empty": (lambda data: b"", "cut short"),
    "truncated": (lambda data: data[:-1], "cut short"),
    "flipped": (lambda data: data[:-2] + bytes([data[-2] ^ 1]) + data[-1:], "checksum"),
    "extended": (lambda data: data + b"\n", "framing"),
    "text": (lambda data: b"name = 'test'\n" * 10, "not a checkpoint"),
    "later": (lambda data: data[:12] + b"\x09" + data[13:], "has format 9"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_refused(supervisor, file, damage):
    spoil, words = DAMAGE[damage]
    program = supervisor.run()
    program.adm("save", file)
    program.task(ops.OP_BUMP)
    file.write_bytes(spoil(file.read_bytes()))
    assert words in program.adm("restore", file, code=1).stderr
    assert program.task(ops.OP_BUMP) == 2


@pytest.mark.parametrize("keys, words", [({"name": "other"}, "another program, test"),
                                         ({"view_abi": 2}, "view_abi 1, and the program has 2"),
                                         ({"view_bytes": 8192}, "view_bytes 4096")])
def test_a_mismatched_checkpoint_is_refused(supervisor, file, keys, words):
    supervisor.run().adm("save", file)
    supervisor.adm("unload", "test")
    program = supervisor.run(**keys)
    program.task(ops.OP_BUMP)
    assert words in program.adm("restore", file, code=1).stderr
    assert program.task(ops.OP_BUMP) == 2


def test_a_save_replaces_only_regular_files(supervisor, file):
    program = supervisor.run()
    os.mkfifo(fifo := supervisor.folder / "fifo")
    assert "not a regular file" in program.adm("save", fifo, code=1).stderr
    assert "not a regular file" in program.adm("restore", fifo, code=1).stderr
    assert "No such file" in program.adm("save", file / "below", code=1).stderr
    file.write_text("old")
    (link := supervisor.folder / "link").symlink_to(file)
    program.adm("save", link)
    program.adm("restore", file)
    assert link.is_symlink()


def test_saves_to_one_file_do_not_meet(supervisor, file):
    program = supervisor.run()
    slow = Interceptor(lambda call: HOLD if call.change == "write" else None)
    first = supervisor.begin_adm("save", "test", file, preexec_fn=slow.install)
    wait_until(lambda: slow.held, "the first to be writing")
    program.task(ops.OP_BUMP)
    program.adm("save", file)
    program.adm("restore", file)
    assert program.task(ops.OP_BUMP) == 2
    slow.release()
    supervisor.finish(first)
    program.adm("restore", file)
    assert program.task(ops.OP_BUMP) == 1 and not list(file.parent.glob("*.unfinished"))


def test_what_kills_leave_does_not_pile_up(supervisor, file):
    program = supervisor.run()
    for _ in range(3):
        hook = Interceptor(lambda call: hook.strike("kill") if call.change == "rename" else None)
        program.adm("save", file, preexec_fn=hook.install, code=-signal.SIGKILL)
        assert len(list(file.parent.glob("*.unfinished"))) == 1 and not file.exists()
    program.adm("save", file)
    supervisor.stop()
    (supervisor.state / "views/gone.view.unfinished").touch()
    supervisor.start()  # which writes its state file
    wait_until(lambda: not list(supervisor.folder.rglob("*.unfinished")), "none to be left")
