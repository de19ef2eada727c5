"""What survives a restart of the supervisor, however it ended and whichever write failed."""

import itertools
import re
import resource
import shutil
import signal
import subprocess

import pytest

import ops
from interceptor import Interceptor
from polling import wait_until
from supervisor import FOREVER_MS

ENDINGS = [signal.SIGTERM, signal.SIGKILL]


def restart(supervisor, number=signal.SIGTERM):
    supervisor.stop(number)
    wait_until(lambda: not supervisor.processes(), "the workers to go")
    return supervisor.start()


def wishes(supervisor):
    return {name: (status["wanted"], status["nodes"])
            for name, status in supervisor.status().items()}


def param(program):
    return program.task(ops.OP_FACT, ops.FACT_PARAM)


@pytest.mark.parametrize("number", ENDINGS)
def test_what_is_loaded_and_wanted_survives(supervisor, number):
    supervisor.run("started")
    supervisor.add("loaded").adm("load")
    supervisor.run("stopped", autostart=True).adm("stop")
    supervisor.run("unloaded").adm("unload")
    supervisor.run("scaled", isolation="process").adm("scale", 3)
    expected = {"started": ("running", 1), "loaded": ("stopped", 1), "stopped": ("stopped", 1),
                "scaled": ("running", 3)}
    for _ in range(2):
        assert wishes(restart(supervisor, number)) == expected
        supervisor.adm("wait", "scaled")
        assert supervisor.status()["stopped"]["spawns"] == 0


@pytest.mark.parametrize("number", ENDINGS)
def test_a_rollback_works_after_the_catalog_is_overwritten_and_a_restart(supervisor, number):
    program = supervisor.run(param=1)
    program.revise(param=2).adm("upgrade")
    program.executable.write_text("overwritten")
    restart(supervisor, number)
    assert param(program) == 2
    program.adm("rollback")
    assert param(program) == 1


def test_changes_made_while_it_was_down_apply_before_anything_starts(supervisor):
    changed, gone = supervisor.run("changed", param=1), supervisor.run("gone")
    bad = supervisor.run("bad", param=1)
    supervisor.stop()
    changed.revise(param=2, env=["START_AWAITS=ready"])
    bad.revise(param=2, env=["START_NEEDS=missing"])
    shutil.rmtree(gone.folder)
    supervisor.start()
    assert changed.wait_for(upgrading=True, state="starting")["spawns"] == 0
    changed.client.begin_task(ops.OP_FACT, ops.FACT_PARAM)
    (changed.folder / "ready").touch()
    assert changed.client.reply().result == 2 and param(bad) == 1
    assert set(supervisor.status()) == {"changed", "bad"}


def test_an_upgrade_that_a_kill_cut_short_is_taken_up_again(supervisor):
    program = supervisor.run(param=1)
    program.revise(param=2, env=["START_AWAITS=ready"]).begin_adm("upgrade")
    program.wait_for_log("waiting for ready")
    supervisor.stop(signal.SIGKILL)
    (program.folder / "ready").touch()
    supervisor.start()
    assert param(program) == 2
    wait_until(lambda: len(list(supervisor.state.glob("images/*"))) == 2, "just two images")


@pytest.mark.parametrize("part", ["*/test", "program.toml", "image.record"])
def test_a_damaged_image_is_replaced_from_the_catalog(supervisor, part):
    program = supervisor.run()
    supervisor.stop()
    (path,) = supervisor.state.glob(f"images/*/{part}")
    path.write_bytes(path.read_bytes()[:-1])
    supervisor.start()
    assert program.task(ops.OP_NEXT, 1) == 2
    wait_until(lambda: "damaged" in supervisor.stderr, "the note")


def test_a_damaged_state_file_is_set_aside(supervisor):
    supervisor.run("manual"), supervisor.run("auto", autostart=True)
    supervisor.stop()
    path = supervisor.state / "programs.state"
    path.write_bytes(half := path.read_bytes()[:40])
    assert list(supervisor.start().status()) == ["auto"]
    assert (supervisor.state / "programs.state.damaged").read_bytes() == half
    wait_until(lambda: "is damaged: it is cut short" in supervisor.stderr, "the complaint")


def test_a_later_versions_state_is_left_alone(supervisor):
    supervisor.run()
    supervisor.stop()
    path = supervisor.state / "programs.state"
    path.write_bytes(later := path.read_bytes()[:12] + b"\x02" + path.read_bytes()[13:])
    done = subprocess.run(supervisor.command(), capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "has format 2" in done.stderr
    assert path.read_bytes() == later and list(supervisor.state.glob("images/*"))


def test_a_state_that_cannot_be_written_is_written_later(supervisor):
    program, usual = supervisor.run(), resource.getrlimit(resource.RLIMIT_FSIZE)
    path = supervisor.state / "programs.state"
    before = path.read_bytes()
    resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, (20, usual[1]))
    assert "would forget it for now" in program.adm("stop").stderr
    assert path.read_bytes() == before
    supervisor.require_rest()
    resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, usual)
    wait_until(lambda: not program.adm("load").stderr, "the write")
    assert wishes(restart(supervisor, signal.SIGKILL)) == {"test": ("stopped", 1)}


def test_a_shutdown_does_not_hide_that_the_state_cannot_be_written(supervisor):
    program, usual = supervisor.run(stop_ms=FOREVER_MS), resource.getrlimit(resource.RLIMIT_FSIZE)
    program.occupy(ops.OP_GATE, 1)
    other = supervisor.run("other", stop_ms=FOREVER_MS)
    other.occupy(ops.OP_GATE, 1)
    resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, (20, usual[1]))
    stop = program.begin_adm("stop")
    program.wait_for(state="stopping")
    supervisor.process.terminate()
    other.wait_for(state="stopping")
    program.open_gate(1)
    warning = supervisor.finish(stop).stderr
    other.open_gate(1)
    supervisor.wait()
    assert "would forget it for now" in warning


def test_a_wish_that_a_shutdown_would_forget_is_refused(supervisor):
    slow, quick = supervisor.run("slow", stop_ms=FOREVER_MS), supervisor.run("quick")
    slow.occupy(ops.OP_GATE, 1)
    supervisor.process.terminate()
    wait_until(lambda: "quick" not in supervisor.status(), "the shutdown")
    done = [quick.adm("stop", code=None), quick.adm("unload", code=None),
            slow.adm("unload", "--timeout", "5s", code=None)]
    slow.open_gate(1)
    supervisor.wait()
    for each in done:
        assert each.returncode == 1 and "the supervisor is stopping" in each.stderr


def run_sabotaged(supervisor, program, how, step):
    """An upgrade, a stop and a shutdown. Returns the steps that were confirmed as stored.

    That change to the images, the views or the state file meets a full disk or a SIGKILL. A write
    does half of its work first.
    """
    concerned = re.compile(rf"{supervisor.state}(/images/.+|/views/.+|/programs.*)?")
    changes = []

    def spoil(call):
        if call.change not in ("open", "write", "fsync", "rename", "mkdir"):
            return None
        # Not the making of the state folder, without which the daemon rightly does not start.
        if not concerned.fullmatch(call.path) or (call.change == "mkdir" and
                                                  ".image-" not in call.path):
            return None
        changes.append(call)
        if len(changes) != step:
            return None
        if call.change == "write":
            call.write(0.5)
        return interceptor.strike(how)

    interceptor = Interceptor(spoil)
    daemon = supervisor.spawn(supervisor.command(), preexec_fn=interceptor.install,
                              env={**supervisor.env, "TEST_SUPERVISOR": str(supervisor.folder)})
    wait_until(lambda: daemon.poll() is not None or not program.adm("status", code=None).returncode)
    supervisor.adm("task", "test", ops.OP_BUMP, 0, code=None)
    program.revise(param=2)
    steps = {"upgrade": program.adm("upgrade", code=None),
             "stop": supervisor.adm("stop", "other", code=None)}
    daemon.terminate()
    stderr = supervisor.finish(daemon, code=None).stderr
    assert daemon.returncode in (0, -signal.SIGKILL), stderr
    wait_until(lambda: not supervisor.processes(), "the workers to go")
    stored = {name for name, done in steps.items() if done.returncode == 0 and not done.stderr}
    return stored, len(changes) >= step


@pytest.mark.parametrize("how", ["fail", "kill"])
def test_each_write_in_turn_leaves_the_old_state_or_the_new(supervisor, how):
    program = supervisor.run(param=1, persist=True)
    supervisor.run("other")
    program.task(ops.OP_BUMP)
    supervisor.stop()
    pristine = shutil.copytree(supervisor.state, supervisor.folder / "pristine")
    for step in itertools.count(1):
        shutil.rmtree(supervisor.state)
        shutil.copytree(pristine, supervisor.state)
        stored, was_hit = run_sabotaged(supervisor, program.revise(param=1), how, step)
        program.manifest.write_text("broken, so that only the state can bring it back")
        seen = wishes(supervisor.start())
        assert seen["test"] == ("running", 1) and len(seen) == 2, step
        assert param(program) in ([2] if "upgrade" in stored else [1, 2]), step
        assert seen["other"][0] == "stopped" or "stop" not in stored, step
        assert program.task(ops.OP_LOAD, ops.VIEW_BUMPS) in ([1, 2] if was_hit else [2]), step
        images = 2 + (param(program) == 2)
        assert len(list(supervisor.state.glob("images/*"))) == images, step
        supervisor.stop()
        if not was_hit:
            break
    assert step > 25 and "damaged" not in supervisor.stderr
