"""Pipes whose ends are killed or paused at every step, or that change under their producers."""

import os
import random
import signal

import pytest

import ops
import pipes
from pipes import FEEDS, GONE, INBOX, INBOX_OFF, NONE, OK, ROOM, block, drain, listing, pop, push
from plain_host import MAILBOX_BYTES
from polling import wait_until
from processes import proc_status

HOLES = ["STEP_MOVED_THE_HEAD", "STEP_TAGGED", "STEP_WROTE_A_WORD", "STEP_SUMMED"]


def die_at(program, step, op, arg=0):
    program.task(ops.OP_ARM, ops.pair(getattr(ops, step), signal.SIGKILL))
    assert program.client.task(op, arg).status == "crashed"


def pause_at(program, step, number):
    """Returns the client that waits for the push, and a function that lets it go on."""
    pid = program.pid
    program.task(ops.OP_ARM, ops.pair(getattr(ops, step), signal.SIGSTOP))
    client = program.new_client().begin_task(ops.OP_PUSH, number)
    wait_until(lambda: proc_status(pid)["State"][0] == "T", "the pause")
    return client, lambda: os.kill(pid, signal.SIGCONT)


def await_records(program, count):
    numbers = []
    wait_until(lambda: numbers.extend(drain(program)) or len(numbers) >= count, "the records")
    return numbers


def require_every_cell_to_work(source, sink):
    for _ in range(2):
        assert [push(source, n) for n in range(ROOM)] == [OK] * ROOM
        assert drain(sink) == list(range(ROOM))


@pytest.mark.parametrize("step", ["STEP_TOOK_OFF", "STEP_RESOLVED", *HOLES, "STEP_FILLED"])
def test_a_dead_producer_loses_at_most_its_own_record(supervisor, worker, step):
    source, sink = pipes.pair(supervisor, "plain", worker)
    push(source, 1)
    die_at(source, step, ops.OP_PUSH, 2)
    push(source, 3)
    expected = [1, 2, 3] if step == "STEP_FILLED" else [1, 3]
    assert await_records(sink, len(expected)) == expected
    assert listing(supervisor)["sink"]["skipped"] == (step in HOLES)
    assert block(source)[pipes.PP_FLIGHT] == block(source)[pipes.PP_FLIGHT1] == 0
    require_every_cell_to_work(source, sink)


@pytest.mark.parametrize("step, left", [("STEP_COPIED", [1, 2]), ("STEP_MOVED_THE_TAIL", [2]),
                                        ("STEP_FREED", [2])])
def test_a_dead_consumer_loses_at_most_the_record_that_it_took(supervisor, worker, step, left):
    source, sink = pipes.pair(supervisor, worker, "plain")
    push(source, 1), push(source, 2)
    die_at(sink, step, ops.OP_POP)
    assert drain(sink) == left
    assert listing(supervisor)["sink"]["dropped"] == (step == "STEP_MOVED_THE_TAIL")
    require_every_cell_to_work(source, sink)


def test_an_inbox_of_nothing_but_holes_is_cleared_while_its_consumer_is_stopped(supervisor):
    source, sink = pipes.pair(supervisor, "plain")
    sink.adm("stop")
    for _ in range(ROOM + 1):
        die_at(source, "STEP_TAGGED", ops.OP_PUSH)
    wait_until(lambda: listing(supervisor)["sink"]["skipped"] == ROOM + 1, "the skips")
    require_every_cell_to_work(source, sink.start())


def test_a_hole_that_nobody_has_come_to_costs_nothing_and_survives_a_checkpoint(supervisor):
    source, sink = pipes.pair(supervisor, "plain")
    push(source, 1)
    die_at(source, "STEP_MOVED_THE_HEAD", ops.OP_PUSH)
    push(source, 3)
    supervisor.require_rest()
    sink.adm("save", file := supervisor.folder / "checkpoint")
    sink.adm("reset-view")
    require_every_cell_to_work(source, sink)
    sink.adm("restore", file)
    assert await_records(sink, 2) == [1, 3]


def test_a_paused_producers_cell_is_not_taken_for_a_dead_ones(supervisor):
    slow, sink = pipes.pair(supervisor, "plain")
    doomed = supervisor.run("doomed", "plain", **FEEDS)
    held, resume = pause_at(slow, "STEP_MOVED_THE_HEAD", 1)
    die_at(doomed, "STEP_MOVED_THE_HEAD", ops.OP_PUSH, 2)
    push(doomed, 3)
    supervisor.wait_ticks()
    assert pop(sink) is None
    resume()
    assert held.reply().status == "ok" and await_records(sink, 2) == [1, 3]


@pytest.mark.parametrize("command", ["reset-view", "upgrade", "save", "unload"])
def test_the_view_waits_for_a_push_that_has_begun(supervisor, command):
    source, sink = pipes.pair(supervisor, "plain")
    other = supervisor.run("other", **FEEDS)
    bystander = supervisor.run("bystander", **INBOX)
    view, sinks_block = sink.slot.view, block(sink)
    sink.task(ops.OP_BUMP)
    held, resume = pause_at(source, "STEP_WROTE_A_WORD", 1)
    waiting = sink.revise(view_abi=2).begin_adm(command, *["checkpoint"][:command == "save"])
    wait_until(lambda: sinks_block[pipes.PP_IN_HOLD], "the hold")
    assert push(other, 2) == (GONE if command == "unload" else NONE)
    bystander.adm("reset-view")
    assert waiting.poll() is None and view[ops.VIEW_BUMPS] == 1
    resume()
    supervisor.finish(waiting)
    assert held.reply().result - ops.PUSH_CODE_OFFSET == OK
    if command == "unload":
        assert view.read(0, ops.VIEW_BYTES) == bytes(ops.VIEW_BYTES)
    else:
        assert drain(sink) == ([1] if command == "save" else [])


def test_a_producer_that_has_seen_the_slot_does_not_fault_on_an_unload(supervisor):
    source, sink = pipes.pair(supervisor, "plain")
    entry = sink.slot.entry
    held, resume = pause_at(source, "STEP_SAW_THE_SLOT", 1)
    waiting = sink.begin_adm("unload")
    wait_until(lambda: entry[0] == 0, "the slot to be emptied")
    resume()
    assert held.reply().result - ops.PUSH_CODE_OFFSET == GONE
    supervisor.finish(waiting)


def test_a_push_that_never_ends_costs_its_process_and_not_the_inbox(supervisor):
    source, sink = pipes.pair(supervisor, "plain")
    held, _ = pause_at(source, "STEP_TAGGED", 1)
    other = supervisor.run("other", "plain", **FEEDS)
    push(other, 2)
    wait_until(lambda: supervisor.mailbox[pipes.H_PIPE_EPOCH] > 0, "the wait to begin")
    # Its turn to be waited for comes only once the first is dead, and it gets 5 s of its own.
    late, resume = pause_at(other, "STEP_TOOK_OFF", 3)
    assert "in a push for 5 s" in held.reply().message
    supervisor.wait_ticks()
    assert other.status()["state"] == "running"
    resume()
    assert late.reply().status == "ok" and await_records(sink, 2) == [2, 3]
    require_every_cell_to_work(source, sink)


def test_a_damaged_record_is_dropped_and_a_damaged_ring_is_cleared(supervisor):
    source, sink = pipes.pair(supervisor)
    other = supervisor.run("other", **INBOX)  # so that the same audits find both
    push(other, 1, slot=2), push(other, 2, slot=2)
    sink.task(ops.OP_BUMP)
    other.slot.view[INBOX_OFF + pipes.PI_LAPS + 8 * ROOM + 12] += 1
    sink.slot.view.write(INBOX_OFF, random.Random(1).randbytes(2 * pipes.RING_BYTES))
    assert await_records(other, 1) == [2] and listing(supervisor)["other"]["dropped"] == 1
    sink.wait_for_log("something wrote over its inbox")
    require_every_cell_to_work(source, sink)
    assert sink.task(ops.OP_BUMP) == 2


def test_an_inbox_that_was_renewed_after_its_damage_is_not_cleared(supervisor):
    source, sink = pipes.pair(supervisor, on_crash="reset")
    waiting = sink.revise(env=["START_AWAITS=ready"]).begin_adm("upgrade")
    sink.wait_for_log("waiting for ready")
    view = sink.slot.view
    view[INBOX_OFF + pipes.PI_HEAD] = 1000
    supervisor.wait_ticks(2)  # the clearing now waits for the upgrade
    sink.client.task(ops.OP_SEGV)
    wait_until(lambda: view[INBOX_OFF + pipes.PI_HEAD] == 0, "the reset")
    wait_until(lambda: push(source, 1) == OK, "the hold to end")
    (sink.folder / "ready").touch()
    supervisor.finish(waiting)
    assert drain(sink) == [1]


def test_pipes_work_again_after_the_whole_mailbox_is_overwritten(supervisor):
    source, sink = pipes.pair(supervisor, "plain")
    supervisor.mailbox.write(0, random.Random(2).randbytes(MAILBOX_BYTES))
    sink.wait_for_log("something wrote over its inbox")
    for program in source, sink:
        wait_until(lambda: program.client.task(ops.OP_NEXT).status == "ok", "it to serve")
    require_every_cell_to_work(source, sink)


def flowing(supervisor, producers, consumer):
    busy = {"policy": "continuous", "nodes": 2, "fanout": 2, "in_flight": "free", "backoff_ms": 1,
            "backoff_max_ms": 1}
    sink = supervisor.run("sink", consumer, env=["DRAIN=1"], inbox="0x1000:512:64",
                          view_bytes=ops.VIEW_SEEN + ops.MOST_SENDERS * ops.MOST_PUMPED // 8,
                          inbox_type="msg", **busy)
    return [supervisor.run(f"source-{i}", kind, env=["PUMP_TO=0"], **FEEDS, **busy)
            for i, kind in enumerate(producers)], sink


def await_flow(sink):
    view = sink.slot.view
    before = view[ops.VIEW_RECEIVED]
    wait_until(lambda: view[ops.VIEW_RECEIVED] > before + 512, "records to go round the ring")


def test_random_kills_tear_nothing_repeat_nothing_and_lose_what_is_stated(supervisor, worker):
    sources, sink = flowing(supervisor, ["plain", "probe"], worker)
    dice, kills = random.Random(7), {program: 0 for program in [*sources, sink]}
    for _ in range(45):
        await_flow(sink)
        victim = dice.choice(list(kills))
        os.kill(victim.wait_for(state="running", crashes=kills[victim])["pids"][0], signal.SIGKILL)
        kills[victim] += 1
    await_flow(sink)
    for source in sources:
        source.adm("stop")
    wait_until(lambda: listing(supervisor)["sink"]["waiting"] == 0, "the inbox to empty")
    sink.adm("stop")
    sent = sum(source.slot.view[ops.VIEW_SENT] for source in sources)
    uncounted = 2 * sum(kills[source] for source in sources)  # killed between a push and its count
    assert sink.slot.view[ops.VIEW_WRONG] == 0
    assert sent - 2 * kills[sink] <= sink.slot.view[ops.VIEW_RECEIVED] <= sent + uncounted


def test_a_consumer_comes_and_goes_under_its_producers(supervisor, worker):
    sources, sink = flowing(supervisor, ["plain", "probe"], worker)
    for round_ in range(3):
        for command in "reset-view", "upgrade", "unload":
            await_flow(sink)
            assert sink.slot.view[ops.VIEW_WRONG] == 0
            view = sink.slot.view
            sink.revise(view_abi=2 * round_ + (command == "upgrade")).adm(command)
        assert view.read(0, 0x10000) == bytes(0x10000)
        sink.start()
    assert [source.status()["crashes"] for source in sources] == [0, 0]
