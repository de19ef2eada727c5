"""Pipes as the contract has them, between plain and SDK workers in every mix."""

import collections
import itertools
import re
import shutil
from pathlib import Path

import pytest

import examples
import ops
import pipes
from pipes import FEEDS, GONE, INBOX, INBOX_OFF, NONE, OK, ROOM, block, drain, listing, pop, push

MIXES = list(itertools.product(["plain", "probe"], repeat=2))


@pytest.mark.parametrize("mix", MIXES, ids="-".join)
def test_records_arrive_in_order_and_a_full_inbox_refuses(supervisor, mix):
    source, sink = pipes.pair(supervisor, *mix)
    for lap in range(3):
        assert [push(source, 10 * lap + n) for n in range(ROOM + 1)] == [OK] * ROOM + [NONE]
        assert source.task(ops.OP_PIPE_LEN, 0) == sink.task(ops.OP_PIPE_LEN, 0) == ROOM
        assert drain(sink) == [10 * lap + n for n in range(ROOM)]
    assert listing(supervisor)["sink"] == {
        "consumer": "sink", "type": "msg", "state": "open", "producers": ["source"],
        "record_bytes": 64, "capacity": ROOM, "waiting": 0, "pushed": 3 * ROOM, "full": 3,
        "empty": 3, "skipped": 0, "dropped": 0}
    assert re.search(rb"\nsink +msg +open +0/4 +12 +3 +0  source\n", supervisor.adm("pipes").stdout)


def test_both_kinds_of_producer_write_the_same_bytes(supervisor):
    written = set()
    for kind in "plain", "probe":
        source, sink = pipes.pair(supervisor, kind)
        for number in range(ROOM + 2):
            push(source, number)
            number % 2 or pop(sink)
        written.add(sink.slot.view.read(INBOX_OFF, 2 * pipes.RING_BYTES))
        source.adm("unload"), sink.adm("unload")
    assert len(written) == 1


def test_the_pipe_blocks_are_the_contracts_in_either_order_of_loading(supervisor):
    source = supervisor.run("source", **FEEDS)
    assert block(source).read(0, 0x40) == bytes(0x40) and push(source, 1, slot=1) == GONE
    assert listing(supervisor)["sink"]["state"] == "unconnected"
    sink, late = supervisor.run("sink", **INBOX), supervisor.run("late", **FEEDS)
    words = [block(sink)[off] for off in range(0, 0x20, 4)]
    assert words == [INBOX_OFF, 8, 64, 0xE0805F02, 0, 0b101, 0, 0]
    assert block(sink).read(0x20, 0x20) == b"msg".ljust(0x20, b"\0")
    assert block(source)[pipes.PP_FEEDS_MASK] == block(late)[pipes.PP_FEEDS_MASK] == 0b10
    assert (push(source, 1, slot=1), push(late, 2, slot=1), drain(sink)) == (OK, OK, [1, 2])
    late.adm("unload")
    assert block(sink)[pipes.PP_FED_MASK] == 0b1
    sinks_block = block(sink)
    sink.adm("unload")
    assert sinks_block.read(0, 0x40) == bytes(0x40) == block(source).read(0, 0x40)
    assert push(source, 1, slot=1) == GONE


@pytest.mark.parametrize("first", ["source", "sink"])
def test_two_types_are_never_joined(supervisor, first):
    programs = {"sink": supervisor.add("sink", **INBOX),
                "source": supervisor.add("source", feeds=["sink:other"])}
    programs.pop(first).start()
    message = programs.popitem()[1].adm("load", code=1).stderr
    assert 'type "other"' in message and '"msg"' in message
    assert list(supervisor.status()) == [first]


def test_nor_by_an_upgrade_or_during_one(supervisor):
    source, sink = pipes.pair(supervisor)
    assert "make them agree" in sink.revise(inbox_type="other").adm("upgrade", code=1).stderr
    assert "make them agree" in source.revise(feeds=["sink:new"]).adm("upgrade", code=1).stderr
    source.adm("unload")
    waiting = sink.revise(env=["START_AWAITS=ready"]).begin_adm("upgrade")
    sink.wait_for_log("waiting for ready")
    assert "make them agree" in source.revise(**FEEDS).adm("load", code=1).stderr
    (sink.folder / "ready").touch()
    supervisor.finish(waiting)


def test_producers_keep_an_inbox_until_the_upgrade_that_removes_it_succeeds(supervisor, worker):
    source, sink = pipes.pair(supervisor, worker)
    push(source, 1)
    sink.revise(inbox=None, inbox_type=None, env=["INIT_AWAITS=ready"], stop_ms=1)
    waiting = sink.begin_adm("upgrade")
    sink.wait_for_log("waiting for ready")
    assert push(source, 2) == NONE
    sink.adm("stop")
    supervisor.finish(waiting, code=None)
    assert push(source, 3) == OK and drain(sink.start()) == [1, 3]
    (sink.folder / "ready").touch()
    sink.adm("upgrade")
    assert block(sink).read(0, 0x40) == bytes(0x40) == block(source).read(0, 0x40)
    sink.adm("rollback")
    assert (push(source, 4), drain(sink)) == (OK, [4])


def test_an_inbox_that_an_upgrade_adds_is_on_hold_from_the_first(supervisor):
    sink, source = supervisor.run("sink"), supervisor.run("source", **FEEDS)
    waiting = sink.revise(env=["INIT_AWAITS=ready"], **INBOX).begin_adm("upgrade")
    sink.wait_for_log("waiting for ready")
    # An epoch wait would mean that it had been open, and no retreat waits for one to end.
    assert push(source, 1) == NONE and supervisor.mailbox[pipes.H_PIPE_EPOCH] == 0
    (sink.folder / "ready").touch()
    supervisor.finish(waiting)
    assert (push(source, 2), drain(sink)) == (OK, [2])


MISUSES = {
    "no such slot": ("source", ops.OP_PUSH, ops.pair(32, 0), 32),
    "not fed": ("sink", ops.OP_PUSH, ops.pair(1, 0), 1),
    "own missing inbox": ("source", ops.OP_PUSH, ops.pair(1, 0), 1),
    "short push": ("source", ops.OP_PUSH_SHORT, 0, 0),
    "short pop": ("sink", ops.OP_POP, 4, 0),
    "pop without an inbox": ("source", ops.OP_POP, 0, 1),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_a_misuse_is_a_fault(supervisor, worker, misuse):
    name, op, arg, slot = MISUSES[misuse]
    source, sink = pipes.pair(supervisor, worker, worker)
    reply = {"source": source, "sink": sink}[name].client.task(op, arg)
    assert reply.status == "crashed" and f"wrong size, for slot {slot})" in reply.message
    assert (push(source, 7), drain(sink)) == (OK, [7])


def test_a_program_may_feed_itself_unasked(supervisor, worker):
    program = supervisor.run(worker=worker, **INBOX)
    assert (push(program, 5), drain(program)) == (OK, [5])


def test_the_room_in_an_inbox_is_that_of_its_first_ring(supervisor):
    source, _ = pipes.pair(supervisor)
    push(source, 1)
    assert source.task(ops.OP_PIPE_FREE, 0) == ROOM - 1
    assert source.task(ops.OP_PIPE_FREE, 5) == ops.REFUSED


def test_a_consumer_tries_the_fuller_ring_first(supervisor, worker):
    source, sink = pipes.pair(supervisor, consumer=worker)
    view = sink.slot.view
    for number in 1, 2, 3:
        push(source, number)
    sink.adm("stop")
    view.write(INBOX_OFF + pipes.RING_BYTES, view.read(INBOX_OFF, pipes.RING_BYTES))
    view.write(INBOX_OFF, bytes(pipes.RING_BYTES))
    push(source, 9)
    assert sink.start().task(ops.OP_PIPE_LEN, 0) == 4 and drain(sink) == [1, 2, 9, 3]


@pytest.mark.parametrize("mix", MIXES, ids="-".join)
def test_positions_wrap(supervisor, mix):
    source, sink = pipes.pair(supervisor, *mix)
    view, start = sink.slot.view, 2**32 - ROOM
    for cell in range(ROOM):
        view[INBOX_OFF + pipes.PI_LAPS + 4 * cell] = 2 * (start // ROOM)
    view[INBOX_OFF + pipes.PI_TAIL] = view[INBOX_OFF + pipes.PI_HEAD] = start
    for first in range(0, 12, 3):
        assert [push(source, first + n) for n in range(3)] == [OK] * 3
        assert drain(sink) == [first, first + 1, first + 2]
    assert view[INBOX_OFF + pipes.PI_HEAD] == 12 - ROOM


def test_counts_do_not_wrap(supervisor):
    _, sink = pipes.pair(supervisor)
    for turn in range(1, 6):
        sink.slot.view[INBOX_OFF + pipes.PI_HEAD + 4] = turn << 30  # PI_FULL
        assert listing(supervisor)["sink"]["full"] == turn << 30
    assert str(5 << 30).encode() in supervisor.adm("pipes").stdout


def test_a_stopped_consumer_receives_and_a_failed_one_is_gone(supervisor, worker):
    source, sink = pipes.pair(supervisor, worker, restart="never")
    sink.adm("stop")
    assert push(source, 1) == OK and pop(sink.start()) == 1
    push(source, 2)
    sink.client.task(ops.OP_SEGV)
    sink.wait_for(state="failed")
    assert push(source, 3) == GONE and drain(sink.start()) == [2]


def test_records_survive_whatever_keeps_the_view(supervisor, worker):
    source, sink = pipes.pair(supervisor, consumer=worker, persist=True)
    for number in range(ROOM):
        push(source, number)
    sink.client.task(ops.OP_SEGV)
    sink.adm("restart")
    sink.rebuild().adm("upgrade")
    sink.revise(view_abi=2, env=["INIT_NEEDS=missing"]).adm("upgrade", code=5)
    sink.adm("save", file := supervisor.folder / "checkpoint")
    supervisor.stop()
    supervisor.start()
    assert drain(sink) == [0, 1, 2, 3] and push(source, 9) == OK
    sink.adm("restore", file)
    assert drain(sink) == [0, 1, 2, 3]


@pytest.mark.parametrize("command", ["reset-view", "upgrade"])
def test_a_fresh_view_has_an_empty_inbox_after_two_epochs(supervisor, command):
    source, sink = pipes.pair(supervisor)
    push(source, 1)
    epoch = supervisor.mailbox[pipes.H_PIPE_EPOCH]
    sink.revise(inbox="0x800:4:64").adm(command)
    assert supervisor.mailbox[pipes.H_PIPE_EPOCH] >= epoch + 2
    assert block(sink)[pipes.PP_IN_HOLD] == 0 and (push(source, 2), drain(sink)) == (OK, [2])


def test_the_example_counts_the_words_of_real_texts(supervisor):
    for name in "words", "tally":
        program = supervisor.add(name, examples.executable(name))
        shutil.copyfile(examples.SOURCE / name / "program.toml", program.manifest)
        program.start()
    sources = sorted(Path(__file__).resolve().parents[3].glob("man/*.[1-8]"))
    text = b"".join(path.read_bytes() for path in sources) * 5 + "Naïve naïve".encode()
    words = [word[:32] for word in re.findall(rb"[a-z\x80-\xff]+", text.lower())]
    assert supervisor.json("call", "words", input=text)["result"] == len(words) > 50_000
    expected = sorted(collections.Counter(words).items(), key=lambda item: (-item[1], item[0]))
    lines = supervisor.adm("call", "tally", "--arg", 100_000).stdout.splitlines()
    assert lines == [b"%d %s" % (count, word) for word, count in expected]
