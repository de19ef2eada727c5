"""The words that the supervisor writes in the mailbox. Offsets are spelled out, on purpose."""

import fcntl
import os
import signal
import struct

import pytest

import ops
import plain_host as abi
from polling import wait_until
from supervisor import FOREVER_MS, H_LOAD_WIN

H_EPOCH, H_PROG_SEQ = 0x24, 0x28
PT_HASH = 0x58
P_RUN, P_PID, P_SPAWNS, P_CRASHES, P_EXIT, P_LIMITS = 0x0C, 0x40, 0x44, 0x48, 0x4C, 0x50
PAGE = 0x1000


def layout(size, values):
    """`size` bytes, zero but for these u32 words and byte strings."""
    data = bytearray(size)
    for off, value in values.items():
        value = value if isinstance(value, bytes) else struct.pack("<I", value)
        data[off:off + len(value)] = value
    return bytes(data)


def load(supervisor, name="test", **keys):
    program = supervisor.add(name, **keys)
    program.adm("load")
    return program.slot


def test_a_new_mailbox_holds_its_header_and_zeroes(supervisor):
    cpus = len(os.sched_getaffinity(0))
    found = bytearray(supervisor.mailbox.read(0, abi.MAILBOX_BYTES))
    found[H_LOAD_WIN:H_LOAD_WIN + 4] = bytes(4)
    assert found[:0x100] == layout(0x100, {0x00: abi.MAGIC, 0x04: 2, 0x18: abi.PEER_NONE,
                                           0x2C: cpus, 0x30: 1, 0x3C: cpus, 0x40: 2})
    assert found.count(0, 0x100) == abi.MAILBOX_BYTES - 0x100


def test_the_epoch_counts_loads_and_the_sequence_every_change(supervisor):
    program, box = supervisor.add(), supervisor.mailbox
    for command, epoch in ("load", 1), ("start", 1), ("stop", 1), ("unload", 1), ("load", 2):
        before = box[H_PROG_SEQ]
        program.adm(command)
        assert box[H_EPOCH] == epoch and box[H_PROG_SEQ] > before


def test_the_entry_and_extension_repeat_the_manifest(supervisor):
    program = supervisor.add(
        "fifteen-letters", view_bytes=0x2100, view_abi=7, snap_bytes=0x80, nodes=3, warps=4,
        policy="periodic", hz=9, fanout=5, in_flight="free", arg="view_u32:0x24", param=0xFEED,
        input="0x100:64", request="0x400:0x10,0x800:0x20", counters=["a", "", "c"], place="pin",
        fields=["x:i32:4", "nineteen_letters_ok:u64:8"], shared_bytes=32, scratch_bytes=0x3000)
    program.adm("load")
    slot = program.slot
    assert slot.entry[abi.PT_GEN] % 2 == 0
    assert slot.entry.read(0, 0x80) == layout(0x80, {
        0x00: abi.ST_LOADED, 0x04: slot.entry[abi.PT_GEN], 0x08: b"fifteen-letters",
        0x18: abi.VIEW_HEAP, 0x1C: 0x2100, 0x20: 0x80, 0x24: 3, 0x28: 4, 0x2C: 1, 0x30: 9, 0x34: 5,
        0x40: 0x100, 0x44: 64, 0x48: 0x400, 0x4C: 0x10, 0x50: 0x800, 0x54: 0x20,
        0x58: struct.pack("<Q", int(program.status()["image"], 16)),
        0x64: program.executable.stat().st_size, 0x68: 7, 0x70: 1, 0x74: 0x24, 0x78: 6, 0x7C: 1})
    assert slot.extension.read(0, 0x400) == layout(0x400, {
        0x00: b"a", 0x20: b"c", 0x40: 2, 0x44: 1, 0x70: 1, 0x78: 0xFEED, 0x7C: 3,
        0x80: b"x", 0x94: 1, 0x98: 4, 0xA0: b"nineteen_letters_ok", 0xB4: 3, 0xB8: 8,
        0x3E0: 32, 0x3E8: 0x3000})


def test_a_bare_manifest_gets_the_defaults(supervisor):
    slot = load(supervisor, autostart=True)
    nodes, warps, policy, hz, fanout, view_abi, flags = 0x24, 0x28, 0x2C, 0x30, 0x34, 0x68, 0x6C
    expected = {nodes: 1, warps: 1, policy: 2, hz: 0, fanout: 1, view_abi: 1, flags: 3}
    assert {off: slot.entry[off] for off in expected} == expected
    assert slot.extension.read(0, 0x400) == layout(0x400, {0x70: 1, 0x7C: 3})


@pytest.mark.parametrize("more, identity", [("", 0x467BCACCA189D2BE),
                                            ("param = 2\n", 0xCE24A86C18614D26)])
def test_the_identity_is_the_contracts(supervisor, more, identity):
    program = supervisor.add("nt")
    program.manifest.write_text(
        'name = "nt"\nabi = 6\nbackends = ["native"]\nview_bytes = 0x1000\nnodes = 2\n' + more)
    (program.folder / "source.hash").write_text(" 0123456789abcdef\n")
    program.adm("load")
    assert program.slot.entry.get64(PT_HASH) == identity


def test_the_worker_words_follow_its_life(supervisor, worker):
    def words():
        return [slot.control[off] for off in (P_RUN, P_SPAWNS, abi.P_LAUNCHES, P_CRASHES, P_EXIT)]

    program = supervisor.run(worker=worker, nodes=2)
    slot = program.slot
    assert words() == [1, 1, 1, 0, 0]
    assert slot.control[P_PID] == program.task(ops.OP_PID)
    wait_until(lambda: slot.control[abi.P_ONLINE] == 2, "P_ONLINE")
    for crashes, (op, exit_word) in enumerate([(ops.OP_EXIT, 7 << 8),
                                               (ops.OP_ABORT, signal.SIGABRT)], 1):
        program.client.task(op, 7)
        assert program.task(ops.OP_PID) == slot.control[P_PID]
        assert words() == [1, crashes + 1, crashes + 1, crashes, exit_word]
        assert slot.word("state") == abi.ST_RUNNING
    program.adm("stop")
    assert words() == [0, 3, 3, 2, 0]
    assert [slot.control[off] for off in (P_PID, P_LIMITS, abi.P_HALTED)] == [0, 0, 2]
    assert slot.word("state") == abi.ST_LOADED


def test_the_state_word_shows_starting_stopping_and_failure(supervisor, worker):
    program = supervisor.add(worker=worker, env=["START_AWAITS=go"], restart="never",
                             stop_ms=FOREVER_MS)
    program.begin_start()
    slot = program.slot
    assert slot.word("state") == abi.ST_RUNNING
    (program.folder / "go").touch()
    program.occupy()
    supervisor.begin_adm("stop", "test")
    wait_until(lambda: slot.word("state") == abi.ST_STOPPING, "ST_STOPPING")
    os.kill(program.pid, signal.SIGKILL)
    program.wait_for(state="stopped")
    program.start().client.task(ops.OP_SEGV)
    wait_until(lambda: slot.word("state") == abi.ST_FAILED, "ST_FAILED")


def test_views_are_whole_pages_and_first_fit(supervisor):
    def place(name, view_bytes):
        slot = load(supervisor, name, view_bytes=view_bytes)
        return slot.number, (slot.word("view_off") - abi.VIEW_HEAP) / PAGE

    assert [place("a", 1), place("b", PAGE + 1), place("c", PAGE)] == [(0, 0), (1, 1), (2, 3)]
    supervisor.adm("unload", "b")
    assert [place("d", 3 * PAGE), place("e", PAGE), place("f", PAGE)] == [(1, 4), (3, 1), (4, 2)]
    assert load(supervisor, "empty", view_bytes=0).word("view_off") == 0


def test_an_unload_zeroes_the_row_but_for_its_generation(supervisor):
    slot = load(supervisor, counters=["a"], param=1)
    before = slot.entry[abi.PT_GEN]
    supervisor.adm("unload", "test")
    after = slot.entry[abi.PT_GEN]
    assert after > before and after % 2 == 0
    assert slot.entry.read(0, 0x80) == layout(0x80, {abi.PT_GEN: after})
    assert slot.extension.read(0, 0x400) == bytes(0x400)
    assert load(supervisor).entry[abi.PT_GEN] > after


@pytest.mark.parametrize("shm", ["memfd", "posix"])
def test_a_load_zeroes_the_slot_but_for_its_run_request(unstarted, shm):
    box = unstarted.start("--shm", shm).mailbox
    slot = abi.Slot(box, 0)
    regions = [(slot.record(0), 0x400), (slot.trace(0), 0x800), (box.at(abi.VIEW_HEAP), PAGE)]
    for region, size in [(slot.control, 0x800), *regions]:
        region.write(0, b"\xee" * size)
    load(unstarted)
    assert slot.control.read(0, 0x800) == layout(0x800, {abi.P_RUN_REQ: 0xEEEEEEEE})
    assert [region.read(0, size) for region, size in regions] == [bytes(n) for _, n in regions]


def test_reads_bits_come_with_a_load_and_go_with_the_next(supervisor):
    early = load(supervisor, "early")
    reader = load(supervisor, "reader", reads=["early", "late", "absent"])
    assert (early.word("reads"), reader.word("reads")) == (0, 0b001)
    load(supervisor, "late")
    assert reader.word("reads") == 0b101
    supervisor.adm("unload", "early")
    assert reader.word("reads") == 0b101
    assert load(supervisor, "all", reads=["*"]).word("reads") == abi.READS_ALL
    assert reader.word("reads") == 0b100


@pytest.mark.parametrize("shm", ["memfd", "posix"])
def test_the_mailbox_is_sealed_against_resizing(unstarted, shm):
    supervisor = unstarted.start("--shm", shm)
    with open(supervisor.mailbox_path, "r+b") as file:
        assert os.fstat(file.fileno()).st_size == abi.MAILBOX_BYTES
        assert fcntl.fcntl(file, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SEAL
        for size in 0, 2 * abi.MAILBOX_BYTES:
            with pytest.raises(PermissionError):
                file.truncate(size)
    shrinker = supervisor.add(script="truncate -s 0 /dev/fd/4", restart="never")
    shrinker.adm("start", code=None)
    shrinker.wait_for_log("Operation not permitted")
    assert supervisor.run("other").task(ops.OP_NEXT, 1) == 2


def test_a_posix_mailbox_is_reserved_and_nameless_and_serves(unstarted, worker):
    supervisor = unstarted.start("--shm", "posix")
    status = os.stat(supervisor.mailbox_path)
    assert status.st_nlink == 0 and status.st_blocks * 512 >= abi.MAILBOX_BYTES
    assert supervisor.run(worker=worker).task(ops.OP_NEXT, 1) == 2
