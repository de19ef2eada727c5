"""The SDK's accessors, their faults and its guard on the mailbox, under a plain host."""

import mmap
import signal
import struct
import time

import pytest

import ops
import plain_host as abi
from polling import wait_until

VIEW = ops.VIEW_BYTES
BUFFER_BYTES = ops.VIEW_OWNED - ops.VIEW_BUFFER
PATTERN = bytes(range(0x41, 0x51))

# (load, store, width)
WORDS = {
    "u8": (ops.ACCESS_U8, ops.ACCESS_SET_U8, 1),
    "u32": (ops.ACCESS_U32, ops.ACCESS_SET_U32, 4),
    "u64": (ops.ACCESS_U64, ops.ACCESS_SET_U64, 8),
    "f32": (ops.ACCESS_F32, ops.ACCESS_SET_F32, 4),
}
COPIES = {
    "bytes": (ops.ACCESS_READ, ops.ACCESS_WRITE, 1),
    "f32s": (ops.ACCESS_READ_F32S, ops.ACCESS_WRITE_F32S, 4),
}
each_word = pytest.mark.parametrize("load, store, width", WORDS.values(), ids=WORDS.keys())
each_copy = pytest.mark.parametrize("load, store, width", COPIES.values(), ids=COPIES.keys())
each_spelling = pytest.mark.parametrize("target", [ops.TARGET_VIEW, ops.TARGET_CTX],
                                        ids=["view", "ctx"])


@pytest.fixture
def slot(host):
    return host.start("probe")[1]


def access(slot, target, kind, off=0, data=b"", count=0):
    """Returns the op's result. What it loaded is in the buffer."""
    slot.view[ops.VIEW_OFFSET] = off
    slot.view.set64(ops.VIEW_COUNT, count)
    slot.view.write(ops.VIEW_BUFFER, data.ljust(BUFFER_BYTES, b"\xee"))
    return slot.call(ops.OP_ACCESS, ops.pair(target, kind))


def buffer(slot, length):
    return slot.view.read(ops.VIEW_BUFFER, length)


def length_of(slot, target):
    assert access(slot, target, ops.ACCESS_LEN) == 1
    return slot.view[ops.VIEW_BUFFER]


def take_fault(slot):
    fault = slot.fault
    slot.control[abi.P_FAULT] = 0
    return fault


def fact(slot, which):
    return slot.call(ops.OP_FACT, which)


def find(slot, name):
    slot.view.write(ops.VIEW_BUFFER, name.encode() + b"\0")
    return slot.call(ops.OP_FIND)


def test_a_task_learns_who_and_where_it_is(host):
    host.box[abi.H_SMS], host.box[abi.H_PEER], host.box[abi.H_SYSTEMS] = 12, 5, 7
    _, slot = host.start("probe", number=9, nodes=2, param=0xC0FFEE, peer=1, view_bytes=5000)
    expected = {
        ops.FACT_SLOT: 9, ops.FACT_NODES: 2, ops.FACT_PARAM: 0xC0FFEE, ops.FACT_SMS: 12,
        ops.FACT_SYSTEM: 5, ops.FACT_SYSTEMS: 7, ops.FACT_PEER_MODE: 1, ops.FACT_LANE: 0,
        ops.FACT_LEADER: 1, ops.FACT_VIEW_LEN: 5000, ops.FACT_USER: ops.USER_WORD,
    }
    assert {which: fact(slot, which) for which in expected} == expected
    assert fact(slot, ops.FACT_TICKET) == len(expected)


def call_on_each_of_two_nodes(host, slot, op, arg):
    """Holds one node at a gate while the other runs the op, and then swaps them."""
    held = slot.publish(ops.OP_GATE, 1)
    first = slot.call(op, arg)
    slot.publish(ops.OP_GATE, 2)
    wait_until(lambda: slot.view[ops.VIEW_ENTERED] == 2)
    host.open_gate(1)
    slot.collect(held)
    return [first, slot.call(op, arg)]


def test_each_node_knows_its_number(host):
    _, slot = host.start("probe", nodes=2)
    assert sorted(call_on_each_of_two_nodes(host, slot, ops.OP_FACT, ops.FACT_NODE)) == [0, 1]


def test_a_group_needs_two_members(host, slot):
    host.box[abi.H_GROUP_N] = 1
    assert fact(slot, ops.FACT_GROUP) == ops.REFUSED
    host.box[abi.H_GROUP_RANK], host.box[abi.H_GROUP_N] = 1, 2
    assert fact(slot, ops.FACT_GROUP) == ops.pair(1, 2)


def test_both_clocks_are_the_monotonic_one(slot):
    before = time.monotonic_ns()
    slot.call(ops.OP_CLOCKS)
    worker_ns, host_ns = struct.unpack("<QQ", buffer(slot, 16))
    assert before <= worker_ns <= host_ns <= time.monotonic_ns()


def test_tasks_draw_different_numbers(slot):
    # Three draws of 32 bits, so that chance alone makes them equal once in 2^64 runs.
    assert len({slot.call(ops.OP_RAND) for _ in range(3)}) > 1


def test_counters_can_be_read_back(slot):
    slot.control[abi.P_COUNTERS + 12], slot.control[abi.P_COUNTERS + 16] = 7, 8
    assert [slot.call(ops.OP_COUNTER, i) for i in (3, 4)] == [7, 0]


def test_pending_input_is_counted(host):
    _, slot = host.start("probe", input_off=1024, input_len=16)
    slot.write_input(b"abc")
    assert fact(slot, ops.FACT_INPUT_PENDING) == 3
    slot.call(ops.OP_INPUT)
    assert fact(slot, ops.FACT_INPUT_PENDING) == 0


def test_a_panic_prints_its_message_and_exits_101(host):
    worker, slot = host.start("probe")
    slot.publish(ops.OP_PANIC, 7)
    assert worker.wait() == 101
    assert worker.log == b"panic 7\n"


@each_spelling
@each_word
def test_the_last_word_of_a_view_can_be_stored_and_loaded(slot, target, load, store, width):
    access(slot, target, store, VIEW - width, PATTERN)
    assert slot.view.read(VIEW - 16, 24) == PATTERN[:width].rjust(16, b"\0") + bytes(8)
    access(slot, target, load, VIEW - width)
    assert buffer(slot, width) == PATTERN[:width]
    assert slot.fault is None


@each_spelling
@each_word
def test_a_word_out_of_bounds_or_line_is_a_fault(slot, target, load, store, width):
    slot.view.write(VIEW - 16, b"\x77" * 32)
    misaligned = [VIEW - 16 + width // 2] if width > 1 else []
    for off in [VIEW, 2**32 - width, *misaligned]:
        fault = (abi.FAULT_VIEW_BOUNDS, off & 0xFFFFFF)
        access(slot, target, load, off)
        assert (buffer(slot, width), take_fault(slot)) == (bytes(width), fault)
        access(slot, target, store, off, PATTERN)
        assert (slot.view.read(VIEW - 16, 32), take_fault(slot)) == (b"\x77" * 32, fault)


def test_a_word_that_straddles_the_end_is_a_fault(host):
    _, slot = host.start("probe", view_bytes=1028)
    access(slot, ops.TARGET_VIEW, ops.ACCESS_SET_U64, 1024, PATTERN)
    assert (slot.view.get64(1024), slot.fault) == (0, (abi.FAULT_VIEW_BOUNDS, 1024))


def test_add_returns_the_old_value_and_is_checked(slot):
    slot.view[512] = slot.view[VIEW] = 40
    access(slot, ops.TARGET_VIEW, ops.ACCESS_ADD_U32, 512, struct.pack("<I", 2))
    assert (slot.view[ops.VIEW_BUFFER], slot.view[512], slot.fault) == (40, 42, None)
    access(slot, ops.TARGET_VIEW, ops.ACCESS_ADD_U32, VIEW, struct.pack("<I", 2))
    assert (slot.view[ops.VIEW_BUFFER], slot.view[VIEW]) == (0, 40)
    assert slot.fault == (abi.FAULT_VIEW_BOUNDS, VIEW)


@each_copy
def test_a_copy_may_reach_the_end_of_a_view(slot, load, store, width):
    assert access(slot, ops.TARGET_VIEW, store, VIEW - 16, PATTERN, 16 // width) == 1
    assert slot.view.read(VIEW - 16, 20) == PATTERN + bytes(4)
    assert access(slot, ops.TARGET_VIEW, load, VIEW - 16, count=16 // width) == 1
    assert buffer(slot, 17) == PATTERN + b"\xee"
    assert access(slot, ops.TARGET_VIEW, load, VIEW, count=0) == 1
    assert slot.fault is None


@each_copy
@pytest.mark.parametrize("count", [17, 2**32, 2**62 + 1, 2**64 - 1])
def test_a_copy_that_is_too_long_moves_nothing(slot, load, store, width, count):
    for kind in (load, store):
        assert access(slot, ops.TARGET_VIEW, kind, VIEW - 16, PATTERN, count) == 0
        assert (buffer(slot, 16), slot.view.read(VIEW - 16, 16)) == (PATTERN, bytes(16))
        assert take_fault(slot) == (abi.FAULT_VIEW_BOUNDS, VIEW - 16)


def test_copies_of_floats_are_aligned(slot):
    for kind in (ops.ACCESS_READ_F32S, ops.ACCESS_WRITE_F32S):
        assert access(slot, ops.TARGET_VIEW, kind, 514, count=1) == 0
        assert take_fault(slot) == (abi.FAULT_VIEW_BOUNDS, 514)


def test_a_sub_view_has_its_own_origin_and_bounds(slot):
    slot.view[ops.VIEW_SUB_OFF], slot.view[ops.VIEW_SUB_LEN] = 512, 8
    assert length_of(slot, ops.TARGET_SUB) == 8
    for off in (4, 8):
        access(slot, ops.TARGET_SUB, ops.ACCESS_SET_U32, off, PATTERN)
    assert slot.view.read(512, 12) == bytes(4) + PATTERN[:4] + bytes(4)
    assert slot.fault == (abi.FAULT_VIEW_BOUNDS, 8)


def test_alignment_in_a_sub_view_goes_by_address(slot):
    slot.view[ops.VIEW_SUB_OFF], slot.view[ops.VIEW_SUB_LEN] = 513, 8
    access(slot, ops.TARGET_SUB, ops.ACCESS_U32, 3)
    assert slot.fault is None
    access(slot, ops.TARGET_SUB, ops.ACCESS_U32, 4)
    assert slot.fault == (abi.FAULT_VIEW_BOUNDS, 4)


@pytest.mark.parametrize("off, length", [(VIEW - 4, 5), (VIEW + 1, 0), (8, 2**32 - 4)])
def test_a_sub_view_cannot_leave_its_parent(slot, off, length):
    slot.view[ops.VIEW_SUB_OFF], slot.view[ops.VIEW_SUB_LEN] = off, length
    assert access(slot, ops.TARGET_SUB, ops.ACCESS_LEN) == ops.REFUSED
    assert slot.fault == (abi.FAULT_VIEW_BOUNDS, off)


def test_a_request_is_as_long_as_its_body_and_a_response_as_its_window(host):
    _, slot = host.start("probe", req_off=1024, req_max=64, resp_off=2048, resp_max=32)
    slot.request(b"hello")
    assert (length_of(slot, ops.TARGET_REQUEST), length_of(slot, ops.TARGET_RESPONSE)) == (5, 32)
    access(slot, ops.TARGET_REQUEST, ops.ACCESS_U8, 5)
    assert slot.fault == (abi.FAULT_VIEW_BOUNDS, 5)


def test_shared_memory_lasts_between_tasks_and_has_its_own_fault(host):
    _, slot = host.start("probe", shared_bytes=64)
    assert fact(slot, ops.FACT_SHARED_LEN) == length_of(slot, ops.TARGET_SHARED) == 64
    slot.call(ops.OP_SHARED_STORE, ops.pair(60, 7))
    assert [slot.call(ops.OP_SHARED_LOAD, off) for off in (0, 60, 64)] == [0, 7, 0]
    assert slot.fault == (abi.FAULT_SHARED_BOUNDS, 64)


def test_each_node_has_its_own_shared_memory(host):
    _, slot = host.start("probe", nodes=2, shared_bytes=16)
    slot.call(ops.OP_SHARED_STORE, ops.pair(0, 7))
    assert sorted(call_on_each_of_two_nodes(host, slot, ops.OP_SHARED_LOAD, 0)) == [0, 7]


def test_scratch_is_empty_under_a_plain_host(host):
    _, slot = host.start("probe", scratch_bytes=4096)
    assert fact(slot, ops.FACT_SCRATCH_BYTES) == length_of(slot, ops.TARGET_SCRATCH) == 0
    assert fact(slot, ops.FACT_SCRATCH_PTR) == ops.REFUSED
    slot.call(ops.OP_SCRATCH_STORE, ops.pair(4, 7))
    assert slot.call(ops.OP_SCRATCH_LOAD, 4) == 0
    assert slot.fault == (abi.FAULT_VIEW_BOUNDS, 4)


def test_programs_are_found_by_their_whole_name(host, slot):
    host.load(31, "fifteen-letters")
    host.load(5, "gone", state=abi.ST_EMPTY)
    assert (find(slot, "test"), find(slot, "fifteen-letters")) == (slot.number, 31)
    for name in ("fifteen", "fifteen-letters-more", "gone", ""):
        assert find(slot, name) == ops.REFUSED


@pytest.mark.parametrize("peer, state, name", [
    (5, abi.ST_FAILED, b"sixteen-bytes-xx"), (6, abi.ST_EMPTY, b""), (32, abi.ST_EMPTY, b""),
])
def test_any_slot_has_a_state_and_a_terminated_name(host, slot, peer, state, name):
    host.load(5, "sixteen-bytes-xx", state=abi.ST_FAILED)
    slot.view.write(ops.VIEW_BUFFER, b"\xee" * 18)
    slot.call(ops.OP_PROG_NAME, peer)
    assert buffer(slot, 18) == name.ljust(17, b"\0") + b"\xee"
    assert slot.call(ops.OP_PROG_STATE, peer) == state


def test_a_peers_view_has_its_bounds_and_takes_no_stores(host):
    peer = host.load(5, "peer", view_bytes=64)
    _, slot = host.start("probe", reads=1 << 5)
    access(slot, ops.TARGET_PEER + 5, ops.ACCESS_U32, 64)
    assert take_fault(slot) == (abi.FAULT_VIEW_BOUNDS, 64)
    stores = [store for _, store, _ in (WORDS | COPIES).values()] + [ops.ACCESS_ADD_U32]
    for store in stores:
        access(slot, ops.TARGET_PEER + 5, store, 0, PATTERN, 1)
        assert (peer.view.get64(0), take_fault(slot)) == (0, (abi.FAULT_PEER_VIEW, 5))


def test_a_peer_whose_entry_cannot_be_trusted_is_refused(host):
    host.load(5, "outside", view_off=abi.MAILBOX_BYTES - 4)
    host.load(6, "locked").entry[abi.PT_GEN] += 1
    _, slot = host.start("probe", reads=abi.READS_ALL)
    for peer in (5, 6):
        assert slot.call(ops.OP_PEER_LOAD, ops.pair(peer, 0)) == ops.REFUSED
    assert slot.fault is None


def test_the_mailbox_is_only_for_a_program_that_reads_all(host, slot):
    assert slot.call(ops.OP_MAILBOX_BUMP, abi.H_BLINK) == ops.REFUSED
    _, privileged = host.start("probe", number=4, reads=abi.READS_ALL)
    assert privileged.call(ops.OP_MAILBOX_BUMP, abi.H_BLINK) == host.box[abi.H_BLINK] == 1


@pytest.mark.parametrize("damage", [
    {"nodes": 0}, {"nodes": 257}, {"view_off": 0x1000}, {"view_off": abi.VIEW_HEAP + 4},
    {"view_bytes": abi.MAILBOX_BYTES}, {"req_off": VIEW, "req_max": 4},
    {"resp_off": abi.U32, "resp_max": 4}, {"input_off": VIEW - 16, "input_len": 16},
    {"shared_bytes": abi.U32},
], ids=str)
def test_a_damaged_entry_is_refused_before_any_node_starts(host, damage):
    slot = host.load(**damage)
    worker = host.ready("probe")
    worker.order_run(slot)
    assert worker.wait() == 101
    assert b"damaged" in worker.log
    assert slot.control[abi.P_ONLINE] == 0


def assert_stray_store_is_fatal(worker, slot, off):
    before = slot.box[off]
    ticket = slot.publish(ops.OP_STRAY, off)
    wait_until(lambda: worker.process.poll() is not None or slot.is_marked(ticket))
    assert (worker.process.returncode, slot.box[off]) == (-signal.SIGSEGV, before)


# What slot 3 has no reason to write.
NOT_OURS = {
    "header": 0x20, "own entry": 0x1198, "far control block": 0x11800, "far record": 0x19C00,
    "far trace": 0x29800, "exchange page": abi.EX_BASE, "own extension": 0x30C00,
    "another view": abi.VIEW_HEAP, "end of the heap": abi.MAILBOX_BYTES - 4,
}


@pytest.mark.parametrize("off", NOT_OURS.values(), ids=NOT_OURS.keys())
def test_a_stray_store_faults_at_home(host, off):
    if mmap.PAGESIZE > 4096 and off < 0x30000:
        pytest.skip("with larger pages this word may share one with the slot's own")
    assert_stray_store_is_fatal(*host.start("probe"), off)


def test_a_raw_store_into_the_programs_own_view_is_allowed(slot):
    slot.call(ops.OP_STRAY, slot.word("view_off") + VIEW - 4)
    assert slot.view[VIEW - 4] == 0xBADC0DE


def test_a_view_that_was_left_behind_is_guarded_in_the_next_run(host):
    worker, slot = host.start("probe")
    old = slot.word("view_off")
    worker.halt(slot)
    slot.describe(view_off=0x700000)
    worker.run(slot)
    assert_stray_store_is_fatal(worker, slot, old)


def test_the_guard_returns_in_the_run_after_the_mailbox_was_opened(host):
    worker, slot = host.start("probe", reads=abi.READS_ALL)
    assert slot.call(ops.OP_MAILBOX_BUMP, abi.VIEW_HEAP) == 1
    worker.halt(slot)
    worker.run(slot)
    assert_stray_store_is_fatal(worker, slot, abi.VIEW_HEAP)
