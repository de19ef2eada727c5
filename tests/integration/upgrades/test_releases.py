"""What keeps a bad build from callers: its probe, its trial, and the last good image."""

import os
import signal

import pytest

import processes
import release
from polling import wait_until
from release import ABORTS, BETTER, FAILS, GOOD, HANGS, build_of, each_shape
from sandboxes import needs_landlock
from supervisor import FOREVER_MS
from test_metrics import metric, scrape

TRIAL = 20


def with_probe(supervisor, shape=release.DIRECT, request="hello", **keys):
    program = release.add(supervisor, shape, probe="sample", **keys)
    (program.folder / "sample").write_text(request)
    return program


def proven(supervisor, shape=release.DIRECT, **keys):
    program = release.add(supervisor, shape, **keys).start()
    assert build_of(program) == GOOD
    return program


def crash_until_rolled_back(program):
    """Returns how many calls crashed."""
    crashes = 0
    while (reply := program.client.call(b"")).status != "ok":
        assert reply.status == "crashed" and crashes < 100 * TRIAL
        crashes += 1
    program.wait_for(upgrading=False)
    return crashes


@each_shape()
def test_a_build_that_fails_its_probe_gets_no_call(supervisor, shape):
    program = with_probe(supervisor, shape).start()
    assert program.call(b"") == b"0 1"  # the probe had a view of its own
    before = program.status()
    refusal = program.revise(param=ABORTS).adm("upgrade", code=5).stderr
    assert "failed its probe" in refusal and "SIGABRT" in refusal and "a bad build" in refusal
    assert "its probe, sample, failed: a bad build" in program.revise(param=FAILS).adm(
        "upgrade", code=1).stderr
    after = program.status()
    assert (after["image"], after["spawns"]) == (before["image"], before["spawns"])
    assert "its probe" in after["upgrade_error"] and sum(after["calls"].values()) == 1
    assert metric(program, "upgrades_failed_total") == 2
    assert supervisor.adm("crashes", "--id", 1, "--input").stdout == b"hello"
    program.revise(param=BETTER).adm("upgrade")
    assert program.call(b"") == b"4 2"


def test_callers_are_served_while_a_probe_hangs_and_a_fix_ends_it(supervisor):
    program = with_probe(supervisor, ready_ms=FOREVER_MS, stop_ms=FOREVER_MS).start()
    (program.folder / "sample").write_text("hold probe")
    stuck = program.revise(param=BETTER + 1).begin_adm("upgrade")
    wait_until(lambda: release.order(program), "the probe to run")
    assert build_of(program) == GOOD and program.status()["upgrading"]
    (program.folder / "sample").write_text("hello")
    program.revise(param=BETTER).adm("upgrade")
    assert "called it off" in supervisor.finish(stuck, code=1).stderr
    assert build_of(program) == BETTER and not supervisor.json("crashes")["crashes"]


def test_a_probe_that_hangs_is_ended_by_ready_ms(supervisor):
    program = with_probe(supervisor).start()
    refusal = program.revise(param=HANGS, ready_ms=300).adm("upgrade", code=5).stderr
    assert "(300 ms)" in refusal and build_of(program) == GOOD


@pytest.mark.parametrize("ending", ["unload", "stop", "shutdown"])
def test_a_running_probe_holds_nothing_up(supervisor, ending):
    program = with_probe(supervisor, request="hold probe", ready_ms=FOREVER_MS, stop_ms=FOREVER_MS)
    program.begin_start()
    wait_until(lambda: release.order(program), "the probe to run")
    if ending == "shutdown":
        supervisor.stop()
    else:
        program.adm(ending)
        wait_until(lambda: supervisor.processes() == {supervisor.pid}, "its process to end")


def test_a_first_image_starts_only_once_it_has_passed(supervisor):
    program = with_probe(supervisor, request="fail not this")
    assert "its probe, sample, failed: not this" in program.adm("start", code=1).stderr
    status = program.status()
    assert (status["state"], status["spawns"]) == ("failed", 0)
    assert "not this" in status["probe_error"] and b"not this" in supervisor.adm("status").stdout
    assert program.client.call(b"").status == "not_running"
    (program.folder / "sample").write_text("say probed")
    assert build_of(program.start()) == GOOD and program.status()["probe_error"] is None
    supervisor.stop()
    supervisor.start()
    program.wait_for(state="running")
    assert program.log().count("probed") == 1


def test_a_fix_starts_a_program_whose_first_image_failed(supervisor):
    program = with_probe(supervisor, param=ABORTS)
    assert "its probe failed" in program.adm("start", code=5).stderr
    program.adm("reset-view")
    program.revise(param=GOOD).adm("upgrade")
    assert build_of(program) == GOOD


def test_so_does_a_fix_of_the_probe_alone(supervisor):
    program = with_probe(supervisor, request="fail")
    program.adm("start", code=1)
    program.revise(probe=None).adm("upgrade")
    assert build_of(program) == GOOD


def test_a_stop_lets_no_build_past_its_probe(supervisor):
    program = with_probe(supervisor, ready_ms=FOREVER_MS).start()
    assert build_of(program) == GOOD
    (program.folder / "sample").write_text("hold probe")
    stuck = program.revise(param=BETTER).begin_adm("upgrade")
    wait_until(lambda: release.order(program), "the probe to run")
    program.adm("stop")
    assert "it was stopped" in supervisor.finish(stuck, code=1).stderr
    program.revise(param=ABORTS).adm("upgrade")
    assert "its probe failed" in program.adm("start", code=5).stderr
    assert "failed its probe, and was rolled back" in program.wait_for(
        state="running", upgrading=False)["upgrade_error"]
    assert build_of(program) == GOOD


@pytest.mark.parametrize("keys, complaint", [
    ({"probe": "absent"}, "cannot read its probe"),
    ({"probe": "../sample"}, "in the program's folder"),
    ({"probe": "/etc/hostname"}, "in the program's folder"),
    ({"probe": "."}, "not a regular file"),
    ({"request_bytes": 2}, "larger than a request may be (2 bytes)"),
    ({"request_bytes": None}, "takes none"),
    ({"reads": ["other"]}, "remove probe or reads"),
])
def test_a_probe_that_cannot_work_is_a_mistake_in_the_folder(unstarted, keys, complaint):
    result = unstarted.adm("check", with_probe(unstarted).revise(**keys).folder, code=1)
    assert complaint in result.stdout.decode() + result.stderr


@each_shape("direct", "relayed", "sandboxed")
def test_a_build_whose_first_calls_all_crash_is_rolled_back(supervisor, shape):
    program = proven(supervisor, shape)
    good = program.status()
    program.revise(param=ABORTS).adm("upgrade")
    bad = program.status()
    assert bad["on_trial"] and not good["on_trial"]
    assert crash_until_rolled_back(program) >= TRIAL
    status = program.status()
    assert (status["image_hash"], status["on_trial"]) == (good["image_hash"], False)
    story = f"(hash {bad['image_hash']}) crashed on {TRIAL} calls"
    assert story in status["upgrade_error"] and "rolled back" in status["upgrade_error"]
    assert any(story in line for line in program.log())
    assert any(line.startswith("upgrade_failed") and story in line
               for line in release.events(supervisor))
    assert metric(program, "upgrades_failed_total") == 1
    program.adm("rollback")  # by someone who has not seen that yet
    assert build_of(program) == GOOD


def test_a_build_loses_its_trial_while_a_task_holds_its_upgrade_up(supervisor):
    program = proven(supervisor, env=["BUILD=0"])
    held = release.hold(program)
    program.adm("scale", 2)  # only now, so that the busy node is the last to roll
    upgrading = program.revise(env=[f"BUILD={ABORTS}"]).begin_adm("upgrade")
    program.wait_for(on_trial=True)
    wait_until(lambda: program.client.call(b"").status == "crashed", "the new node")
    wait_until(lambda: program.client.call(b"").status == "ok", "the old one to come back")
    assert "the old image stays" in supervisor.finish(upgrading, code=5).stderr
    release.let_go(program)
    assert held.reply().status == "ok"
    assert f"crashed on {TRIAL} calls" in program.status()["upgrade_error"]


def test_one_answer_ends_a_trial_and_nothing_is_on_trial_without_a_better_image(supervisor):
    program = release.add(supervisor).start()
    program.revise(param=BETTER).adm("upgrade")
    for _ in range(TRIAL + 1):
        assert program.client.call(b"die").status == "crashed"
    assert build_of(program) == BETTER
    program.revise(param=BETTER + 1).adm("upgrade")
    for request in [b"die"] * (TRIAL - 1) + [b""] + [b"die"] * (TRIAL + 1):
        program.client.call(request)
    assert build_of(program) == BETTER + 1 and not program.status()["on_trial"]


def test_the_last_image_that_answered_outlasts_bad_builds_and_a_restart(supervisor):
    program = proven(supervisor)
    good = program.status()["image_hash"]
    for build in ABORTS, FAILS, HANGS:
        program.revise(param=build).adm("upgrade")
        if build == FAILS:
            assert program.client.call(b"").status == "failed"
            supervisor.stop()
            supervisor.start()
        assert program.wait_for(state="running")["previous_image_hash"] == good
    program.adm("rollback")
    assert build_of(program) == GOOD


def test_the_watch_does_not_offer_a_rejected_build_again(unstarted):
    unstarted.watches = True
    program = proven(unstarted.start())
    program.revise(param=ABORTS).adm("upgrade")
    crash_until_rolled_back(program)
    program.revise(param=BETTER).adm("upgrade")
    unstarted.stop()
    program.revise(param=ABORTS)
    unstarted.start()
    program.wait_for_log("was rolled back for crashing")
    assert build_of(program) == BETTER
    program.adm("upgrade")
    assert program.status()["on_trial"]


def test_two_builds_of_one_source_are_told_apart(supervisor):
    program = release.add(supervisor)
    (program.folder / "source.hash").write_text('v1.2 "rc"\x1b\r\n')
    first, source = program.start().status(), 'v1.2 "rc"\\x1b'
    program.rebuild().adm("upgrade")
    program.client.call(b"die")
    supervisor.stop()
    supervisor.start()
    second, report = program.wait_for(state="running"), supervisor.json("crashes", "--id", 1)
    assert first["image"] == second["image"] and first["source"] == second["source"] == source
    assert second["previous_image_hash"] == first["image_hash"] != second["image_hash"]
    assert (report["image_hash"], report["source"]) == (second["image_hash"], source)
    assert f"hash {second['image_hash']}, source {source}" in program.adm("status").stdout.decode()
    assert (f'image_info{{program="test",image="{second["image"]}",hash="{second["image_hash"]}",'
            r'source="v1.2 \"rc\"\\x1b"}') in scrape(supervisor)


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_the_supervisors_own_keys_change_under_a_running_task(supervisor, isolation):
    program = proven(supervisor, nodes=2, isolation=isolation)
    held, pids = release.hold(program), program.status()["pids"]
    program.revise(task_ms=FOREVER_MS, cancel_ms=1, retries=1, max_failures=9, backoff_ms=7,
                   stop_ms=9000, crash_data=False, persist=True).adm("upgrade")
    assert program.status()["pids"] == pids and build_of(program) == GOOD
    program.revise(task_ms=1, retries=0).adm("upgrade")
    if isolation == "process":
        reply = program.client.call(b"nap 60000")
        assert reply.status == "crashed" and "task_ms (1 ms)" in reply.message
        assert supervisor.json("crashes", "--id", reply.crash_id)["input_state"] == "withheld"
    release.let_go(program)
    assert held.reply().status == "ok"


def test_a_standby_comes_and_goes_with_its_key(supervisor):
    program = proven(supervisor)
    pid = program.pid
    program.revise(standby=True).adm("upgrade")
    wait_until(lambda: program.status()["standby_pid"], "a standby")
    program.revise(standby=None).adm("upgrade")
    program.wait_for(pids=[pid])


def test_new_code_with_a_new_limit_rolls_past_a_task_that_keeps_the_old(supervisor):
    program = proven(supervisor, nodes=2)
    held = release.hold(program)
    upgrading = program.rebuild().revise(task_ms=250).begin_adm("upgrade")
    wait_until(lambda: program.status()["longest_task_ms"] > 500, "the old task to outlast that")
    wait_until(lambda: program.client.call(b"").status == "ok", "the other node to answer")
    release.let_go(program)
    assert held.reply().status == "ok"
    supervisor.finish(upgrading)


@needs_landlock
@pytest.mark.parametrize("preload", [False, True])
def test_a_sandboxed_worker_restarts_after_its_keys_have_changed(supervisor, preload):
    program = proven(supervisor, sandbox=True, preload=preload)
    for retries in 1, 2, None:
        program.revise(retries=retries, nodes=2).adm("upgrade")
        assert build_of(program) == GOOD
    crash_id = program.client.call(b"die").crash_id
    assert "die" in [frame["function"] for frame in
                     supervisor.json("crashes", "--id", crash_id)["backtrace"]]
    for pid in program.status()["pids"]:
        if processes.is_alive(pid):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: program.client.call(b"").status == "ok", "a new process to answer")
