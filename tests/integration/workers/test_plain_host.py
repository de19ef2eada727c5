"""The rules for a worker process, which our SDK and the plain worker must keep alike."""

import os
import re
import time
from pathlib import Path

import pytest

import ops
import plain_host as abi
from polling import wait_until

WINDOW = {"req_off": 1024, "req_max": 64, "resp_off": 2048, "resp_max": 64}


@pytest.fixture(params=["plain", "probe"])
def name(request):
    return request.param


def queue_behind_a_gate(slot, count):
    """Tickets that the only node cannot reach until gate 1 opens."""
    slot.publish(ops.OP_GATE, 1)
    wait_until(lambda: slot.view[ops.VIEW_ENTERED] == 1)
    return [slot.publish(ops.OP_BUMP) for _ in range(count)]


def assert_refuses_to_start(worker, complaint):
    assert worker.wait() == 2
    assert complaint in worker.log
    assert worker.next_status() is None


@pytest.mark.parametrize("abi_version", [None, "2"])
def test_without_a_host_a_worker_says_so_and_exits_2(host, name, abi_version):
    assert_refuses_to_start(host.spawn(name, {"MESH_NATIVE_ABI": abi_version}), b"no host")


def test_a_missing_mailbox_is_refused(host, name):
    assert_refuses_to_start(host.spawn(name, descriptors=[]), b"mailbox")


def test_a_short_mailbox_is_refused(host, name):
    os.ftruncate(host.fd, abi.MAILBOX_BYTES - 4096)
    assert_refuses_to_start(host.spawn(name), b"size")


@pytest.mark.parametrize("word, complaint", [(abi.H_MAGIC, b"magic"), (abi.H_VERSION, b"version")])
def test_a_mailbox_of_another_kind_is_refused(host, name, word, complaint):
    host.box[word] += 1
    assert_refuses_to_start(host.spawn(name), complaint)


@pytest.mark.parametrize("other_files", [0, 3])
def test_an_inherited_offer_of_extensions_is_declined(host, name, other_files):
    slot = host.load()
    worker = host.ready(name, env={"MESHVISOR_EXT": "1"}, descriptors=[host.fd] * (1 + other_files))
    worker.run(slot)
    assert slot.call(ops.OP_NEXT, 1) == 2


@pytest.mark.parametrize("number, nodes", [(0, 1), (31, 32)])
def test_every_node_comes_online_works_and_halts(host, name, number, nodes):
    worker, slot = host.start(name, number=number, nodes=nodes)
    tickets = [slot.publish(ops.OP_GATE, 1) for _ in range(nodes)]
    wait_until(lambda: slot.view[ops.VIEW_ENTERED] == nodes)
    host.open_gate(1)
    worker.halt(slot)
    assert all(map(slot.is_marked, tickets))
    assert [slot.record(node)[abi.N_TASKS] for node in range(nodes)] == [1] * nodes
    assert slot.control[abi.P_ONLINE] == slot.control[abi.P_HALTED] == nodes


def test_a_second_run_reads_the_entry_afresh(host, name):
    worker, slot = host.start(name)
    old_view = slot.view
    assert slot.call(ops.OP_BUMP) == 1
    worker.halt(slot)
    slot.describe(view_off=0x700000, view_bytes=8192, nodes=2)
    worker.run(slot)
    assert [slot.call(ops.OP_BUMP), slot.call(ops.OP_BUMP, 8188)] == [1, 1]
    assert old_view[ops.VIEW_BUMPS] == slot.view[ops.VIEW_BUMPS] == slot.view[8188] == 1
    worker.halt(slot)
    assert slot.control[abi.P_HALTED] == 2


def times_asleep(worker):
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", status, re.M)[1])


def test_a_run_outwaits_a_host_that_is_paused_in_a_write(host, name):
    slot = host.load()
    worker = host.ready(name)
    slot.entry[abi.PT_GEN] += 1
    before = times_asleep(worker)
    worker.order_run(slot)
    wait_until(lambda: worker.process.poll() is not None or times_asleep(worker) > before + 200)
    assert (worker.process.returncode, slot.control[abi.P_ONLINE]) == (None, 0)
    slot.entry[abi.PT_GEN] += 1
    assert slot.call(ops.OP_NEXT, 1) == 2


def test_a_program_may_have_no_view(host, name):
    _, slot = host.start(name, view_off=0, view_bytes=0)
    assert slot.call(ops.OP_NEXT, 1) == 2
    assert slot.call(ops.OP_LOAD, 0) == 0
    assert slot.fault == (abi.FAULT_VIEW_BOUNDS, 0)


IGNORED = {
    "empty": "",
    "unknown": "dance 9 3",
    "extra word": "run 9 3 now",
    "extra numbers": "run 9 3 0 0 1",
    "no slot": "run 9",
    "slot past the table": "run 9 32",
    "slot past a word": "run 9 4294967299",
    "negative": "run -9 3",
    "joined": "run9 3",
    "exit with a word": "exit now",
    "over-long": "x" * 20000,
    "over-long run": "run 9 3" + " " * 20000 + "now",
    "exit at a buffer's edge": "x" * 4096 + "exit",
    "nul in a run": "run 9 3\0 now",
    "nul in an exit": "exit\0 now",
}


@pytest.mark.parametrize("line", IGNORED.values(), ids=IGNORED.keys())
def test_a_line_that_is_no_command_is_ignored(host, name, line):
    decoy, slot = host.load(3, "decoy"), host.load(4)
    worker = host.ready(name)
    worker.send(line)
    worker.order_run(slot)
    worker.send("exit")
    assert worker.wait() == 0
    assert (decoy.control[abi.P_ONLINE], slot.control[abi.P_ONLINE]) == (0, 1)


def test_a_run_while_nodes_are_running_is_ignored(host, name):
    worker, slot = host.start(name)
    worker.send(f"run 9 {slot.number}")
    worker.send("exit")
    assert worker.next_status() == "halted 1"
    assert worker.wait() == 0
    assert slot.control[abi.P_ONLINE] == 1


def test_a_command_may_arrive_a_byte_at_a_time(host, name):
    slot = host.load()
    worker = host.ready(name)
    for byte in f"run 1 {slot.number}\n".encode():
        worker.process.stdin.write(bytes([byte]))
    assert slot.call(ops.OP_NEXT, 1) == 2


def say_exit(worker):
    worker.send("exit")


def close_commands(worker):
    worker.process.stdin.close()


@pytest.mark.parametrize("dismiss", [say_exit, close_commands])
def test_a_worker_that_never_ran_leaves_when_dismissed(host, name, dismiss):
    worker = host.ready(name)
    dismiss(worker)
    assert worker.wait() == 0


@pytest.mark.parametrize("dismiss", [say_exit, close_commands])
def test_a_halted_worker_leaves_when_dismissed(host, name, dismiss):
    worker, slot = host.start(name)
    worker.halt(slot)
    dismiss(worker)
    assert worker.wait() == 0
    assert worker.next_status() is None


@pytest.mark.parametrize("dismiss", [say_exit, close_commands])
def test_a_busy_worker_finishes_its_tickets_before_it_leaves(host, name, dismiss):
    worker, slot = host.start(name)
    tickets = queue_behind_a_gate(slot, 20)
    dismiss(worker)
    host.open_gate(1)
    assert worker.wait() == 0
    assert all(map(slot.is_marked, tickets))
    assert slot.control[abi.P_HALTED] == 1


def test_a_worker_leaves_cleanly_when_its_host_is_gone(host, name):
    worker, _ = host.start(name, nodes=2)
    worker.close_status()
    close_commands(worker)
    assert worker.wait() == 0


def test_a_halt_waits_for_the_published_tickets(host, name):
    worker, slot = host.start(name)
    tickets = queue_behind_a_gate(slot, 20)
    slot.control[abi.P_SHUTDOWN] = abi.SHUTDOWN_HALT
    host.open_gate(1)
    assert worker.next_status() == "halted 1"
    assert all(map(slot.is_marked, tickets))


def test_shutdown_exit_ends_the_worker_after_halted(host, name):
    worker, slot = host.start(name, nodes=3)
    worker.halt(slot, abi.SHUTDOWN_EXIT)
    assert worker.wait() == 0
    assert slot.control[abi.P_HALTED] == 3


def test_tickets_that_were_out_before_the_run_are_served(host, name):
    slot = host.load(nodes=2)
    tickets = [slot.publish(ops.OP_NEXT, arg) for arg in range(abi.RING)]
    host.ready(name).run(slot)
    assert [slot.collect(ticket) for ticket in tickets] == list(range(1, abi.RING + 1))


def test_tickets_that_the_host_dropped_between_runs_never_run(host, name):
    worker, slot = host.start(name)
    worker.halt(slot)
    dropped = slot.publish(ops.OP_BUMP)
    slot.control[abi.P_RING_HEAD] = slot.tail
    worker.run(slot)
    assert slot.call(ops.OP_BUMP) == 1
    assert not slot.is_marked(dropped)


@pytest.mark.parametrize("first", [0, 2**32 - 100])
def test_each_ticket_runs_once_even_across_the_wrap(host, name, first):
    slot = host.load(nodes=4)
    slot.number_tickets_from(first)
    worker = host.ready(name)
    worker.run(slot)
    counts = []
    for _ in range(5):
        tickets = [slot.publish(ops.OP_BUMP) for _ in range(abi.RING)]
        counts += map(slot.collect, tickets)
    worker.halt(slot)
    assert sorted(counts) == list(range(1, 5 * abi.RING + 1))
    assert slot.control[abi.P_DONE] == slot.view[ops.VIEW_BUMPS] == len(counts)
    assert slot.control[abi.P_RING_HEAD] == slot.tail & abi.U32


def test_init_runs_for_its_ticket_and_not_for_a_run(host, name):
    worker, slot = host.start(name)
    assert slot.call(ops.OP_INIT) == 0
    worker.halt(slot)
    worker.run(slot)
    assert slot.call(ops.OP_LOAD, ops.VIEW_INITS) == 1
    assert worker.log == b"init ran\n"


def test_an_unknown_op_is_a_result_and_no_fault(host, name):
    _, slot = host.start(name)
    assert slot.call(0xABC) == abi.R_BAD_OP
    assert slot.fault is None


def test_a_task_leaves_a_node_record_and_a_trace_record(host, name):
    worker, slot = host.start(name)
    slot.call(ops.OP_NEXT)
    before = time.monotonic_ns()
    ticket = slot.publish(ops.OP_SLEEP, 1)
    worker.halt(slot)
    elapsed = time.monotonic_ns() - before
    record, trace = slot.record(0), slot.trace(1)
    assert (record[abi.N_TASKS], record[abi.N_LAST_OP]) == (2, ops.OP_SLEEP)
    assert record[abi.N_SM] in os.sched_getaffinity(0)
    assert (trace[0], trace[4]) == (slot.number | ops.OP_SLEEP << 16, ticket)
    start, length = (trace[8] - before) & abi.U32, (trace[12] - trace[8]) & abi.U32
    assert start + length <= elapsed
    assert 0 < length <= record.get64(abi.N_BUSY_NS)


def test_the_trace_keeps_the_last_128_tasks_and_names_their_nodes(host, name):
    worker, slot = host.start(name, nodes=2)
    for _ in range(128):
        slot.call(ops.OP_NEXT)
    wait_until(lambda: slot.control[abi.P_TRACE_N] == 128)
    tickets = {slot.publish(ops.OP_GATE, 1) for _ in range(2)}
    wait_until(lambda: slot.view[ops.VIEW_ENTERED] == 2)
    host.open_gate(1)
    worker.halt(slot)
    assert slot.control[abi.P_TRACE_N] == 130
    assert {slot.trace(index)[4] for index in (0, 1)} == tickets
    assert {slot.trace(index)[0] >> 8 & 0xFF for index in (0, 1)} == {0, 1}
    assert abi.Slot(host.box, slot.number + 1).trace(0).read(0, 32) == bytes(32)


def test_idle_nodes_keep_a_heartbeat_and_ignore_blink(host, name):
    host.box[abi.H_BLINK] = 1
    _, slot = host.start(name, nodes=2)
    for record in map(slot.record, range(2)):
        first = record[abi.N_HEARTBEAT]
        wait_until(lambda: record[abi.N_HEARTBEAT] >= first + 5)
    assert slot.call(ops.OP_NEXT, 1) == 2


def test_counters_add_up_and_there_are_four(host, name):
    _, slot = host.start(name)
    for counter, amount in [(0, 2), (3, 5), (0, 1), (4, 9)]:
        slot.call(ops.OP_COUNT, ops.pair(counter, amount))
    assert [slot.control[abi.P_COUNTERS + 4 * i] for i in range(5)] == [3, 0, 0, 5, 0]
    assert slot.fault is None


def test_the_first_fault_is_kept_and_its_ticket_is_still_marked(host, name):
    worker, slot = host.start(name)
    slot.view[ops.VIEW_BYTES + 8] = 99
    assert slot.call(ops.OP_FAULT, 8) == 0
    assert slot.call(ops.OP_LOAD, 2) == 0
    assert slot.fault == (abi.FAULT_VIEW_BOUNDS, ops.VIEW_BYTES + 8)
    worker.halt(slot)
    worker.run(slot)
    slot.call(ops.OP_LOAD, 2)
    assert slot.fault == (abi.FAULT_VIEW_BOUNDS, 2)


def test_requests_are_answered_in_turn(host, name):
    _, slot = host.start(name, **WINDOW)
    slot.control.set64(abi.P_REQ_SEQ, 2**32 - 2)
    for body in (b"hello", b"", bytes(range(64))):
        assert slot.request(body) == body[::-1]
    assert slot.fault is None


def test_a_request_may_go_unanswered(host, name):
    _, slot = host.start(name, **WINDOW)
    assert slot.request(b"hello", ops.REQ_SILENT) is None
    assert slot.request(b"again") == b"niaga"


def test_a_response_is_published_only_when_the_task_sends_it(host, name):
    _, slot = host.start(name, **WINDOW)
    ticket = slot.send_request(b"hello", ops.REQ_GATE)
    wait_until(lambda: slot.view[ops.VIEW_ENTERED] == 1)
    assert slot.control.get64(abi.P_RESP_SEQ) == 0
    host.open_gate(ops.REQ_GATE)
    assert slot.response(ticket) == b"olleh"


def test_a_response_past_the_maximum_faults_and_is_cut(host, name):
    _, slot = host.start(name, **WINDOW)
    assert len(slot.request(b"", ops.REQ_TOO_LONG)) == 64
    assert slot.fault == (abi.FAULT_RESP_BOUNDS, 65)


def test_a_request_length_past_the_maximum_is_cut(host, name):
    _, slot = host.start(name, **WINDOW)
    slot.control[abi.P_REQ_LEN] = abi.U32
    assert slot.call(ops.OP_REQ) == 64


def test_input_arrives_in_order_across_both_wraps(host, name):
    _, slot = host.start(name, input_off=1024, input_len=16)
    queue = slot.view.at(1024)
    queue[abi.IQ_HEAD] = queue[abi.IQ_TAIL] = 2**32 - 13
    for data in (b"first bytes", bytes(range(240, 256)), b""):
        slot.write_input(data)
        assert slot.call(ops.OP_INPUT) == ops.input_hash(data)
        assert queue[abi.IQ_TAIL] == queue[abi.IQ_HEAD]


def test_a_program_without_a_queue_has_no_input(host, name):
    _, slot = host.start(name)
    slot.view[abi.IQ_HEAD], slot.view[abi.IQ_DATA] = 1, 1
    assert slot.call(ops.OP_INPUT) == 0
    assert slot.view[abi.IQ_TAIL] == 0


def test_a_peer_that_is_loaded_later_can_be_read(host, name):
    _, slot = host.start(name)
    assert slot.call(ops.OP_PEER_LOAD, ops.pair(5, 300)) == ops.REFUSED
    slot.describe(reads=1 << 5)
    host.load(5, "peer", state=abi.ST_LOADED).view[300] = 77
    assert slot.call(ops.OP_PEER_LOAD, ops.pair(5, 300)) == 77
    assert slot.fault is None


@pytest.mark.parametrize("peer", [5, 6, 32], ids=["failed", "empty", "past the table"])
def test_an_absent_peer_is_refused_without_a_fault(host, name, peer):
    host.load(5, "peer", state=abi.ST_FAILED)
    _, slot = host.start(name, reads=1 << 5)
    assert slot.call(ops.OP_PEER_LOAD, ops.pair(peer, 0)) == ops.REFUSED
    assert slot.fault is None


def test_reading_a_peer_that_is_not_named_is_a_fault(host, name):
    host.load(5, "peer")
    _, slot = host.start(name, reads=1 << 6)
    assert slot.call(ops.OP_PEER_LOAD, ops.pair(5, 0)) == ops.REFUSED
    assert slot.fault == (abi.FAULT_PEER_VIEW, 5)


def test_every_run_request_changes_the_word(host, name):
    peer = host.load(31, "peer")
    _, slot = host.start(name, reads=abi.READS_ALL)
    for on, word in [(1, 3), (1, 5), (0, 6)]:
        assert slot.call(ops.OP_RUN_REQ, ops.pair(31, on)) == 1
        assert peer.control[abi.P_RUN_REQ] == word
    assert slot.call(ops.OP_RUN_REQ, ops.pair(32, 1)) == 0


def test_a_run_request_needs_reads_all(host, name):
    peer = host.load(5, "peer")
    _, slot = host.start(name, reads=1 << 5)
    assert slot.call(ops.OP_RUN_REQ, ops.pair(5, 1)) == 0
    assert peer.control[abi.P_RUN_REQ] == 0
