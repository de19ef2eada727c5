"""meshadm upgrade and rollback: what is kept, what is replaced, and that no call is lost."""

import os
import random
import shutil
import signal

import pytest

import ops
from plain_host import worker_path
from polling import wait_until
from processes import descriptors, is_alive
from submitter import Submitter, await_entered, await_progress
from supervisor import FOREVER_MS, WINDOW

H_EPOCH, PT_VIEW_OFF, PT_LOADS = 0x24, 0x18, 0x7C
POOL = {"isolation": "process", "nodes": 3}
MIB = 1 << 20


def view_words(program):
    """What was bumped, and how often init has run."""
    return program.task(ops.OP_LOAD, ops.VIEW_BUMPS), program.task(ops.OP_LOAD, ops.VIEW_INITS)


def begin_upgrade(program, **keys):
    """Returns the meshadm, once the new image's process waits for the file `ready`."""
    waiting = program.revise(env=["START_AWAITS=ready"], **keys).begin_adm("upgrade")
    program.wait_for_log("waiting for ready")
    return waiting


def test_an_upgrade_keeps_the_view_and_replaces_the_process(supervisor, worker):
    program = supervisor.run(worker=worker)
    program.task(ops.OP_BUMP)
    before, epoch = program.status(), supervisor.mailbox[H_EPOCH]
    program.rebuild().adm("upgrade")
    after = program.status()
    assert view_words(program) == (1, 1)
    assert after["pids"] == [program.task(ops.OP_PID)] != before["pids"]
    assert not is_alive(before["pids"][0])
    assert after["previous_image"] == before["image"] != after["image"]
    assert (after["state"], after["spawns"], after["crashes"]) == ("running", 1, 0)
    assert after["done"] == before["done"]
    assert (program.slot.entry[PT_LOADS], supervisor.mailbox[H_EPOCH]) == (2, epoch + 1)


@pytest.mark.parametrize("keys", [{"view_abi": 2}, {"view_bytes": 8192}])
def test_another_layout_gets_a_fresh_view_and_its_init(supervisor, worker, keys):
    program = supervisor.run(worker=worker)
    program.task(ops.OP_BUMP)
    program.revise(**keys).adm("upgrade")
    assert view_words(program) == (0, 1)
    assert program.log().count("init ran") == 2


def test_new_bytes_are_an_upgrade_even_if_the_identity_stays(supervisor):
    program = supervisor.add()
    (program.folder / "source.hash").write_text("the same")
    before = program.start().status()
    (program.executable.parent / "library.so").write_text("new")
    program.adm("upgrade")
    after = program.status()
    assert after["image"] == before["image"] and after["pids"] != before["pids"]


def test_comments_spelling_and_leftovers_are_no_upgrade(supervisor):
    program = supervisor.run(param=16)
    pid, lines = program.pid, program.manifest.read_text().replace("16", "0x10").splitlines()
    program.manifest.write_text("# a comment\r\n" + "\r\n".join(reversed(lines)))
    for name in "test~", "test.dpkg-new", ".test.swp", "#test#":
        (program.executable.parent / name).write_text("left over")
    os.utime(program.executable)
    program.adm("upgrade")
    assert program.pid == pid and program.slot.entry[PT_LOADS] == 1
    assert "no image to go back to" in program.adm("rollback", code=1).stderr


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_a_change_of_nodes_alone_keeps_the_processes(supervisor, isolation):
    program = supervisor.run(isolation=isolation, nodes=2)
    pids = set(program.status()["pids"])
    program.revise(nodes=4).adm("upgrade")
    status = program.status()
    assert status["online"] == 4 and pids <= set(status["pids"])
    program.adm("rollback")
    assert program.status()["online"] == 2 and set(program.status()["pids"]) == pids


def test_an_upgrade_keeps_a_scale_unless_the_manifest_changes_it(supervisor):
    program = supervisor.run(**POOL)
    program.adm("scale", 5)
    program.rebuild().adm("upgrade")
    assert program.status()["online"] == 5
    program.rebuild().revise(nodes=2).adm("upgrade")
    assert program.status()["online"] == 2


def test_scratch_belongs_to_the_image(supervisor):
    program = supervisor.run(scratch_bytes=4096)
    program.task(ops.OP_SCRATCH_STORE, ops.pair(0, 7))
    program.rebuild().adm("upgrade")
    assert program.task(ops.OP_SCRATCH_LOAD, 0) == 0


def test_a_rollback_goes_back_and_a_second_goes_forward(supervisor):
    program = supervisor.run(param=1)
    program.revise(param=2).adm("upgrade")
    shutil.rmtree(program.folder)
    for param in 1, 2:
        program.adm("rollback")
        assert program.task(ops.OP_FACT, ops.FACT_PARAM) == param
    assert "no longer in the catalog" in program.adm("upgrade", code=1).stderr


# The first image's keys, the change, and the length of each request, or 0 for tasks.
SHAPES = {
    "threads": ({"nodes": 2}, {}, 0),
    "window": ({"request": WINDOW}, {}, 100),
    "new-view": ({"request": WINDOW}, {"view_abi": 2}, 100),
    "policy": ({"policy": "continuous", "fanout": 8, "in_flight": "free"}, {"fanout": 2}, 0),
}
SDK_SHAPES = {
    "pool": (POOL, {}, 0),
    "pool-standby": (POOL | {"standby": True, "max_tasks": 500}, {"nodes": 2}, 0),
    "pool-param": (POOL, {"param": 1, "nodes": 4}, 0),
    "pages": ({"request_bytes": 5000}, {}, 5000),
    "larger-pages": ({"request_bytes": 5000, "nodes": 2}, {"request_bytes": MIB}, 5000),
    "window-to-pages": ({"request": WINDOW}, {"request": None, "request_bytes": 500}, 100),
    "threads-to-pool": ({"nodes": 2}, POOL, 0),
}


def swap_under_load(program, length):
    with Submitter(program).load(length=length), Submitter(program).load(1, length):
        for command in "upgrade", "rollback", "rollback", "rollback":
            await_progress(program)
            program.adm(command)
        await_progress(program)
    assert program.status()["last_crash"] is None


@pytest.mark.parametrize("shape", SHAPES)
def test_no_call_fails_under_load(supervisor, worker, shape):
    keys, change, length = SHAPES[shape]
    swap_under_load(supervisor.run(worker=worker, **keys).rebuild().revise(**change), length)


@pytest.mark.parametrize("shape", SDK_SHAPES)
def test_no_direct_call_fails_under_load(supervisor, shape):
    keys, change, length = SDK_SHAPES[shape]
    swap_under_load(supervisor.run(**keys).rebuild().revise(**change), length)


@pytest.mark.parametrize("length", [0, 100])
def test_no_call_fails_between_a_plain_worker_and_an_sdk_one(supervisor, length):
    program = supervisor.run(request=WINDOW)
    shutil.copy(worker_path("plain"), program.executable)
    swap_under_load(program, length)


def test_a_caller_that_polls_follows_a_move(supervisor):
    program = supervisor.run(request_bytes=2000)
    submitter, held = Submitter(program), program.occupy(ops.OP_GATE, 1)
    fd = submitter.ask("fd")
    sent = {submitter.submit_call(2000, in_place=True), submitter.submit_call(10)}
    waiting = program.revise(request_bytes=MIB).begin_adm("upgrade")
    program.wait_for(online=0)
    program.open_gate(1)
    replies = [submitter.next_by_polling(fd) for _ in sent]
    assert {reply.id for reply in replies if reply.status == "ok" and reply.intact} == sent
    assert held.reply().status == "ok"
    supervisor.finish(waiting)


@pytest.mark.parametrize("old, new", [({"request": WINDOW}, {"request": "0x400:8,0x800:8"}),
                                      ({"request_bytes": 2000}, {"request_bytes": 8})])
def test_a_waiting_request_that_no_longer_fits_is_refused(supervisor, old, new):
    program = supervisor.run(**old)
    held = program.occupy(ops.OP_GATE, 1)
    waiting = program.revise(**new).begin_adm("upgrade")
    program.wait_for(online=0)
    client = program.new_client().begin_call(bytes(100))
    program.wait_for(queued=1)
    program.open_gate(1)
    reply = client.reply()
    assert (reply.status, reply.started) == ("too_large", False) and "8 bytes" in reply.message
    assert held.reply().status == "ok"
    supervisor.finish(waiting)


def test_a_call_whose_time_ran_out_is_not_sent_again_after_a_move(supervisor):
    program = supervisor.run(request_bytes=64)
    client = Submitter(program)
    client.task(ops.OP_NEXT)
    held = program.occupy(ops.OP_GATE, 1)
    waiting = program.revise(request_bytes=None, request=WINDOW).begin_adm("upgrade")
    program.wait_for(online=0)
    client.submit_call(8, timeout_ms=1)
    program.open_gate(1)
    supervisor.finish(waiting)
    reply = client.next()
    assert (reply.status, reply.started, held.reply().status) == ("timed_out", False, "ok")


def test_a_route_that_is_read_two_upgrades_late_misleads_nobody(supervisor):
    program = supervisor.run(request=WINDOW)
    submitter, other = Submitter(program), Submitter(program)
    program.revise(request=None, request_bytes=500).adm("upgrade")
    late = submitter.submit_call(100)
    assert other.call(100).status == "ok"
    program.adm("rollback")
    submitter.submit_task(ops.OP_NEXT)
    replies = submitter.drain()
    assert (replies[late].status, replies[late].intact) == ("ok", True)
    assert submitter.call(100).status == "ok"


def test_a_request_too_large_to_relay_finds_the_pages_of_a_new_image(supervisor):
    program = supervisor.run(request=WINDOW)
    assert program.client.call(bytes(9 * MIB)).status == "too_large"
    program.revise(request=None, request_bytes=9 * MIB).adm("upgrade")
    assert len(program.call(bytes(9 * MIB))) == 9 * MIB


@pytest.mark.parametrize("old", [{"request": WINDOW}, {"request_bytes": 100}])
def test_a_call_that_moves_gets_no_more_retries_for_it(supervisor, old):
    program = supervisor.run(retries=1, **old)
    view, held = program.slot.view, program.occupy(ops.OP_REQ, ops.REQ_GATE)
    first = program.pid
    waiting = program.revise(request=None, request_bytes=2000).begin_adm("upgrade")
    program.wait_for(online=0)
    os.kill(first, signal.SIGKILL)
    supervisor.finish(waiting)
    wait_until(lambda: view[ops.VIEW_ENTERED] == 2, "the second try")
    os.kill(program.pid, signal.SIGKILL)
    program.wait_for(crashes=1)
    program.open_gate(ops.REQ_GATE)
    assert held.reply().status == "crashed"


def test_the_old_image_serves_until_the_new_one_is_ready(supervisor, worker):
    program = supervisor.run(worker=worker)
    old = program.pid
    waiting = begin_upgrade(program)
    assert program.task(ops.OP_PID) == old
    assert program.wait_for(state="running", upgrading=True)["pids"][0] == old
    assert "being upgraded" in program.adm("scale", 2, code=1).stderr
    again = program.begin_adm("upgrade")
    (program.folder / "ready").touch()
    supervisor.finish(waiting), supervisor.finish(again)
    assert program.task(ops.OP_PID) != old and program.slot.entry[PT_LOADS] == 2


def test_an_upgrade_waits_for_a_running_task_longer_than_stop_ms(supervisor, worker):
    program = supervisor.run(worker=worker, stop_ms=1)
    held = program.occupy(ops.OP_GATE, 1)
    waiting = program.rebuild().begin_adm("upgrade")
    program.wait_for(online=0, state="running")
    supervisor.wait_ticks()
    program.open_gate(1)
    assert held.reply().status == "ok"
    supervisor.finish(waiting)


def test_a_worker_that_hangs_with_no_task_holds_up_no_upgrade(supervisor, worker):
    program = supervisor.run(worker=worker, stop_ms=1)
    old = program.pid
    os.kill(old, signal.SIGSTOP)
    program.rebuild().adm("upgrade")
    assert not is_alive(old) and program.task(ops.OP_PID) != old
    program.wait_for_log("did not halt within stop_ms")


def test_task_ms_bounds_that_wait(supervisor):
    program = supervisor.run(task_ms=300)
    held = program.occupy()
    program.rebuild().adm("upgrade")
    assert held.reply().status == "crashed" and program.status()["crashes"] == 0


def test_a_pool_rolls_around_a_slow_task(supervisor):
    program = supervisor.run(**POOL)
    held, old = program.occupy(ops.OP_GATE, 1), set(program.status()["pids"])
    waiting = program.rebuild().begin_adm("upgrade")
    wait_until(lambda: (now := program.status())["online"] == 2 and len(now["pids"]) == 6)
    assert program.task(ops.OP_NEXT, 1) == 2 and waiting.poll() is None
    program.open_gate(1)
    assert held.reply().result == 1
    supervisor.finish(waiting)
    assert not old & set(program.status()["pids"])


def call_off_a_roll(program):
    """Returns the two meshadms, and a client whose task is on a process of the new image."""
    first = Submitter(program)
    first.submit_task(ops.OP_GATE, 1)
    await_entered(program, 1)
    program.adm("scale", 2)  # only now, so that the busy node is the last to roll
    old = set(program.status()["pids"])
    upgrade = program.rebuild().begin_adm("upgrade")
    wait_until(lambda: program.task(ops.OP_PID) not in old, "node 1 to change hands")
    held = program.occupy(ops.OP_GATE, 3)
    rollback = program.begin_adm("rollback")
    program.wait_for_log("called it off")
    program.open_gate(1)
    assert first.next().status == "ok"
    return upgrade, rollback, held


def test_a_roll_that_is_called_off_waits_for_the_new_images_tasks(supervisor):
    program = supervisor.run(isolation="process", stop_ms=1)
    upgrade, rollback, held = call_off_a_roll(program)
    supervisor.wait_ticks(2)
    program.open_gate(3)
    assert held.reply().status == "ok"
    supervisor.finish(upgrade, code=1), supervisor.finish(rollback)


@pytest.mark.parametrize("command", ["stop", "restart"])
def test_stop_ms_still_bounds_a_stop_during_that_wait(supervisor, command):
    program = supervisor.run(isolation="process", stop_ms=1)
    upgrade, rollback, held = call_off_a_roll(program)
    program.adm(command)
    assert held.reply().status == "interrupted"
    supervisor.finish(upgrade, code=1), supervisor.finish(rollback)


def test_a_roll_that_waits_still_replaces_old_processes(supervisor):
    program = supervisor.run(isolation="process", nodes=1)
    held = program.occupy(ops.OP_GATE, 1)
    program.adm("scale", 2)
    first, second = program.status()["pids"]
    other = program.occupy(ops.OP_GATE, 2)
    program.open_gate(1)
    assert held.reply().status == "ok"
    waiting = program.rebuild().begin_adm("upgrade")
    program.wait_for(online=1)
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    assert program.task(ops.OP_PID) not in (first, second) and waiting.poll() is None
    program.open_gate(2)
    assert other.reply().status == "ok"
    supervisor.finish(waiting)


def test_input_is_not_written_to_a_view_that_may_be_taken_back(supervisor):
    program = supervisor.run(input="0x400:64")
    waiting = program.revise(view_abi=2, env=["INIT_AWAITS=ready"]).begin_adm("upgrade")
    program.wait_for_log("waiting for ready")
    assert "nothing was written" in program.adm("input", input=b"x", code=1).stderr
    (program.folder / "ready").touch()
    supervisor.finish(waiting)


def test_a_pool_whose_param_changes_never_mixes_the_two(supervisor):
    program = supervisor.run(param=1, **POOL)
    submitter, held = Submitter(program), program.occupy(ops.OP_GATE, 1)
    waiting = program.revise(param=2).begin_adm("upgrade")
    program.wait_for(online=0)
    submitter.submit_task(ops.OP_FACT, ops.FACT_PARAM)
    program.wait_for(queued=1)
    program.open_gate(1)
    assert held.reply().status == "ok" and submitter.next().result == 2
    supervisor.finish(waiting)


FAILURES = {
    "exits": ({"env": ["START_NEEDS=missing"]}, "before it was ready"),
    "hangs": ({"env": ["START_AWAITS=never"], "ready_ms": 200}, "ready_ms"),
    "init-crashes": ({"env": ["INIT_NEEDS=missing"], "view_abi": 2}, "in init"),
    "init-hangs": ({"env": ["INIT_AWAITS=never"], "view_abi": 2, "ready_ms": 300}, "ready_ms"),
    "resets-on-crash": ({"env": ["START_NEEDS=missing"], "on_crash": "reset"}, "status 1"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_upgrade_changes_nothing(supervisor, worker, failure):
    keys, words = FAILURES[failure]
    program = supervisor.run(worker=worker, request=WINDOW)
    program.task(ops.OP_BUMP)
    before, entry = program.status(), program.slot.entry.read(8, 0x78)
    with Submitter(program).load(), Submitter(program).load(length=100):
        message = program.revise(**keys).adm("upgrade", code=5).stderr
    after = program.status()
    assert "the old image stays" in message and words in message and words in after["upgrade_error"]
    for field in "image", "pids", "state", "crashes", "spawns", "previous_image":
        assert after[field] == before[field]
    assert view_words(program) == (1, 1) and program.slot.entry.read(8, 0x78) == entry
    assert program.client.task(ops.OP_SEGV).status == "crashed" and view_words(program) == (1, 1)


@pytest.mark.parametrize("damage", ["truncated", "manifest"])
def test_a_broken_folder_is_refused(supervisor, damage):
    program = supervisor.run()
    pid, path = program.pid, program.executable if damage == "truncated" else program.manifest
    path.write_bytes(path.read_bytes()[:20])
    assert str(path) in program.adm("upgrade", code=1).stderr
    assert program.pid == pid and str(path) in program.status()["upgrade_error"]


def test_a_view_that_fills_the_heap_is_replaced_in_place_or_put_back(supervisor):
    program = supervisor.run(view_bytes=6 * MIB)
    program.task(ops.OP_BUMP)
    program.task(ops.OP_BUMP, 6 * MIB - 4)
    program.revise(view_abi=2, env=["INIT_NEEDS=missing"]).adm("upgrade", code=5)
    assert view_words(program) == (1, 1) and program.task(ops.OP_LOAD, 6 * MIB - 4) == 1
    program.revise(view_bytes=7 * MIB, env=None).adm("upgrade")
    assert view_words(program) == (0, 1) and program.task(ops.OP_LOAD, 6 * MIB - 4) == 0


def test_both_views_are_safe_from_other_loads(supervisor):
    program = supervisor.run(view_bytes=2 * MIB)
    waiting = begin_upgrade(program, view_bytes=4 * MIB)
    other = supervisor.add("other", view_bytes=2 * MIB)
    assert "view heap is full" in other.adm("load", code=1).stderr
    (program.folder / "ready").touch()
    supervisor.finish(waiting)
    assert other.start().slot.entry[PT_VIEW_OFF] == MIB
    assert "view heap is full" in program.revise(view_bytes=6 * MIB).adm("upgrade", code=1).stderr


@pytest.mark.parametrize("stage", ["START_AWAITS", "INIT_AWAITS"])
def test_a_stop_during_an_upgrade_stays_stopped(supervisor, worker, stage):
    program = supervisor.run(worker=worker)
    program.task(ops.OP_BUMP)
    image = program.status()["image"]
    waiting = program.revise(env=[f"{stage}=never"], view_abi=2, stop_ms=50).begin_adm("upgrade")
    program.wait_for_log("waiting for never")
    program.adm("stop")
    assert "it was stopped" in supervisor.finish(waiting, code=1).stderr
    supervisor.wait_ticks()
    assert program.wait_for(state="stopped", pids=[])["image"] == image
    assert view_words(program.start()) == (1, 1)


def test_an_unload_during_an_upgrade_leaves_nothing(supervisor):
    program = supervisor.run()
    waiting = begin_upgrade(program)
    program.adm("unload")
    supervisor.finish(waiting, code=1)
    assert supervisor.processes() == {supervisor.pid}
    wait_until(lambda: not list(supervisor.state.glob("images/*")), "the images to go")


@pytest.mark.parametrize("command, param", [("upgrade", 3), ("rollback", 1)])
def test_a_later_request_calls_off_one_that_hangs(supervisor, command, param):
    program = supervisor.run(param=1)
    waiting = begin_upgrade(program, param=2, ready_ms=FOREVER_MS)
    program.revise(param=3, env=None).adm(command)
    assert "called it off" in supervisor.finish(waiting, code=1).stderr
    assert program.task(ops.OP_FACT, ops.FACT_PARAM) == param


def test_a_stopped_program_is_upgraded_and_stays_stopped(supervisor):
    program = supervisor.run(param=1)
    program.task(ops.OP_BUMP)
    program.adm("stop")
    program.revise(param=2).adm("upgrade")
    program.wait_for(state="stopped", spawns=0)
    assert program.start().task(ops.OP_FACT, ops.FACT_PARAM) == 2 and view_words(program) == (1, 1)


@pytest.mark.parametrize("restart", ["always", "never"])
def test_an_upgrade_mends_a_program_that_cannot_start(supervisor, restart):
    program = supervisor.add(env=["INIT_NEEDS=missing"], restart=restart)
    program.adm("start", code=5)
    program.revise(env=None).adm("upgrade")
    assert program.status()["state"] == "running" and view_words(program)[1] >= 1


def test_a_crash_of_the_old_image_meanwhile_is_mended_by_the_old_image(supervisor, worker):
    program = supervisor.run(worker=worker)
    waiting = begin_upgrade(program)
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    assert program.task(ops.OP_NEXT, 1) == 2
    (program.folder / "ready").touch()
    supervisor.finish(waiting)


def test_a_new_process_that_dies_in_a_roll_brings_the_old_ones_back(supervisor):
    program = supervisor.run(**POOL)
    old, submitter = set(program.status()["pids"]), Submitter(program)
    submitter.submit_tasks(ops.OP_GATE, [1, 1, 1])
    await_entered(program, 3)
    waiting = program.rebuild().begin_adm("upgrade")
    os.kill(min(set(program.wait_for(online=2)["pids"]) - old), signal.SIGKILL)
    supervisor.finish(waiting, code=5)
    program.open_gate(1)
    assert [reply.status for reply in submitter.drain().values()] == ["ok"] * 3
    assert set(program.wait_for(online=3)["pids"]) == old


def test_random_upgrades_leak_nothing(supervisor):
    dice, program = random.Random(4), supervisor.run(request_bytes=200)
    choices = {"nodes": [1, 2, 3], "isolation": ["thread", "process"], "view_abi": [1, 1, 2],
               "request_bytes": [200, 200, 9000], "standby": [False, True], "param": [0, 0, 1],
               "scratch_bytes": [0, 0, 4096], "env": [None] * 4 + [["INIT_NEEDS=missing"]]}
    first = program.manifest.read_text()
    program.rebuild().adm("upgrade")
    open_before = len(descriptors(supervisor.pid))
    submitter = Submitter(program)
    with submitter.load(length=200):
        for _ in range(25):
            program.revise(**{key: dice.choice(values) for key, values in choices.items()})
            done = program.adm(dice.choice(["upgrade", "upgrade", "rollback"]), code=None)
            assert done.returncode == 0 or "in init" in done.stderr
    submitter.process.kill()
    program.manifest.write_text(first)
    program.adm("upgrade")
    wait_until(lambda: len(descriptors(supervisor.pid)) <= open_before, "descriptors to close")
    wait_until(lambda: len(list(supervisor.state.glob("images/*"))) == 2, "old images to go")
    assert len(supervisor.processes()) == 2
