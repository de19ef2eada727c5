"""As test_faults.py, for what a manifest can turn on, and with calls on task pages.

Without FAULTS=all, SEED chooses among the features too.
"""

import errno
import os
import signal
from types import SimpleNamespace

import pytest

import emitter
import ops
import release
import sandboxes
from hooked import HookedSupervisor
from polling import wait_until
from supervisor import WINDOW, Program, built
from sweep import ASKING, CAUSES, Series, Sweep
from test_faults import (LOAD, START, TAKES_ALL, UNLOAD, UPGRADE, dice, fail_each,
                         leaving_as_it_was, rehearse)
from wire import CALL, STATUS

VERDICTS = {0: "ok", 1: "failed", 3: "no_program", 4: "disconnected", 5: "crashed", 6: "timed_out"}
# The watchdog comes to rest a tenth of cancel_ms after a call.
QUICK = {"backoff_ms": 1, "backoff_max_ms": 1, "cancel_ms": 10}
PRELOAD, SANDBOX, FRESH = {"preload": True}, {"sandbox": True}, {"max_tasks": 1}
TRIAL = 20
LARGE = bytes(range(256)) * 8192


class Feature:
    """An Operation of test_faults.py, whose calls each lease pages on a new connection."""

    WORKER = "release"

    def __init__(self, **keys):
        self.keys = release.DIRECT | QUICK | keys
        self.build = 100  # above the bad ones

    def add(self, sweep):
        self.program = sweep.supervisor.add(worker=built(f"tests/workers/{self.WORKER}"),
                                            param=self.build, **self.keys)
        (self.program.folder / "sample").write_text("hello")

    def set_up(self, sweep):
        self.add(sweep)
        sweep.require(START)

    def prepare(self, sweep):
        pass

    def call(self, body=b"", *flags):
        run = self.program.supervisor.routine("call", "test", *flags, input=body, code=None)
        return SimpleNamespace(status=VERDICTS[run.returncode], message=run.stderr, data=run.stdout)

    def is_serving(self, sweep):
        reply = self.call()
        if reply.status == "ok":
            assert int(reply.data.split()[0]) == self.build
        return sweep.succeeded(reply)

    def require_done(self, sweep):
        assert self.is_serving(sweep)

    require_undone = require_done


class Load(Feature):
    """With a first call, and the unload."""

    set_up = Feature.add

    def attempt(self, sweep):
        return (sweep.succeeded(sweep.ask(LOAD)) and sweep.succeeded(sweep.ask(START)) and
                self.is_serving(sweep) and sweep.succeeded(sweep.ask(UNLOAD)))

    def require_undone(self, sweep):
        assert sweep.ask(UNLOAD).status in ("ok", "no_program")

    def require_done(self, sweep):
        assert sweep.ask(STATUS).status == "no_program"


class Command(Load):
    def add(self, sweep):
        self.program = Program(sweep.supervisor, "test", sweep.supervisor.catalog / "test")
        self.program.folder.mkdir()
        self.program.revise(backends=["native"], command=["cat"], nodes=1, sandbox=False,
                            **self.keys)

    def call(self):
        return super().call(str(self.build).encode())


class CommandRun(Command):
    """Its worker's calls are failed too, and those of the child before its exec."""

    def set_up(self, sweep):
        Feature.set_up(self, sweep)
        sweep.fails_workers = True

    attempt, require_done, require_undone = (
        Feature.is_serving, Feature.require_done, Feature.require_undone)


class Crash(Feature):
    def attempt(self, sweep):
        return sweep.succeeded(self.call(b"die"), "crashed") and self.is_serving(sweep)


class TemplateDeath(Feature):
    def prepare(self, sweep):
        self.pid = self.template()

    def template(self):
        return wait_until(lambda: self.program.status()["template_pid"], "a template")

    def attempt(self, sweep):
        os.kill(self.pid, signal.SIGKILL)
        wait_until(lambda: not os.path.exists(f"/proc/{self.pid}"), "the template to be reaped")
        return True

    def require_done(self, sweep):
        super().require_done(sweep)
        assert self.template() != self.pid


class Hang(Feature):
    """Ended by the call's limit. A task_ms this short might end the other calls too."""

    def attempt(self, sweep):
        reply = sweep.ask(CALL, payload=b"nap 600000", length=10, limit=5)
        return sweep.succeeded(reply, "timed_out") and self.is_serving(sweep)


class Desertion(Feature):
    """A task that hangs on a page, and whose caller is killed."""

    def prepare(self, sweep):
        (self.program.folder / "order").unlink(missing_ok=True)
        self.pid = self.program.pid

    def attempt(self, sweep):
        caller = self.program.begin_adm("call")
        caller.stdin.write(b"hold on")
        caller.stdin.close()
        wait_until(lambda: release.order(self.program) or caller.poll(), "a node to take the call")
        with caller:
            caller.kill()
            if caller.wait() != -signal.SIGKILL:
                return sweep.succeeded(SimpleNamespace(status="failed",
                                                       message=caller.stderr.read().decode()))
        wait_until(lambda: not os.path.exists(f"/proc/{self.pid}"), "the task to be ended")
        return True


class Stream(Feature):
    """Longer than its ring, and then cut by a crash."""

    WORKER, COUNT, SIZE = "emitter", 5, 100_000

    def streams(self, sweep, ending, status):
        reply = self.call(emitter.order(self.COUNT, self.SIZE, ending))
        whole = b"".join(emitter.pieces(self.COUNT, self.SIZE))
        assert reply.data == (whole if reply.status == status else b"")
        return sweep.succeeded(reply, status)

    def is_serving(self, sweep):
        return self.streams(sweep, "ok", "ok")

    def attempt(self, sweep):
        return self.streams(sweep, "crash", "crashed") and self.is_serving(sweep)


class LargeRequest(Feature):
    """Too large for the loop to copy into the report of its crash."""

    WORKER = "probe"

    def is_serving(self, sweep):
        reply = self.call(LARGE)
        assert reply.data == (LARGE[::-1] if reply.status == "ok" else b"")
        return sweep.succeeded(reply)

    def attempt(self, sweep):
        return (sweep.succeeded(self.call(LARGE, "--arg", ops.REQ_CRASH), "crashed") and
                self.is_serving(sweep))


class Upgrade(Feature):
    def prepare(self, sweep):
        self.program.revise(param=self.build + 1)

    def attempt(self, sweep):
        done = sweep.succeeded(sweep.ask(UPGRADE))
        self.build += done
        return done


class FailedProbe(Feature):
    def prepare(self, sweep):
        self.program.revise(param=release.ABORTS)

    def attempt(self, sweep):
        reply = sweep.ask(UPGRADE)
        assert reply.status != "ok"
        return sweep.succeeded(reply, "crashed")


class LostTrial(Feature):
    """Only the last of its crashes is under test, with the rollback that follows."""

    def prepare(self, sweep):
        assert self.is_serving(sweep)
        self.program.revise(param=release.ABORTS)
        sweep.require(UPGRADE)
        self.crash(sweep, TRIAL - 1)

    def crash(self, sweep, count):
        for _ in range(count):
            assert sweep.ask(CALL).status == "crashed"

    def attempt(self, sweep):
        return sweep.succeeded(sweep.ask(CALL), "crashed")

    def require_undone(self, sweep):
        assert self.program.status()["on_trial"]

    def require_done(self, sweep):
        status = self.program.wait_for(upgrading=False)
        if status["on_trial"]:  # the rollback failed, and is tried again after as many crashes
            assert any(cause.search(status["upgrade_error"]) for cause in CAUSES.values()), status
            self.crash(sweep, TRIAL)
            status = self.program.wait_for(on_trial=False, upgrading=False)
        assert "rolled back" in status["upgrade_error"]
        assert self.is_serving(sweep)


class LiveKeys(Feature):
    """One of them takes a process more."""

    def prepare(self, sweep):
        self.before = self.program.status()
        self.program.revise(nodes=2, retries=self.program.keys.get("retries", 0) + 1)

    def attempt(self, sweep):
        return sweep.succeeded(sweep.ask(UPGRADE))

    def require_undone(self, sweep):
        status = self.program.status()
        assert all(status[key] == self.before[key] for key in ("image", "nodes", "pids"))

    def require_done(self, sweep):
        assert set(self.before["pids"]) < set(self.program.wait_for(online=2)["pids"])
        assert self.is_serving(sweep)
        self.program.revise(nodes=1)
        sweep.require(UPGRADE)


RELAYED = {"request": WINDOW, "request_bytes": None}
FEATURES = {
    "load with a template": lambda: Load(**PRELOAD),
    "crash of a fork": lambda: Crash(**PRELOAD),
    "death of a template": lambda: TemplateDeath(**PRELOAD),
    "load in a sandbox": lambda: Load(**SANDBOX),
    "crash of a fork in a sandbox": lambda: Crash(**SANDBOX, **PRELOAD),
    "load with max_tasks": lambda: Load(**FRESH),
    "crash with max_tasks in a sandbox": lambda: Crash(**FRESH, **SANDBOX),
    "load of a command": lambda: Command(),
    "run of a command": lambda: CommandRun(),
    "hang past a limit": lambda: Hang(**RELAYED),
    "hang without a caller": lambda: Desertion(),
    "stream": lambda: Stream(),
    "large request": lambda: LargeRequest(request_bytes=len(LARGE)),
    "probe that passes": lambda: Upgrade(probe="sample"),
    "probe that crashes": lambda: FailedProbe(probe="sample"),
    "lost trial": lambda: LostTrial(**RELAYED),
    "live keys": lambda: LiveKeys(isolation="process"),
}


@pytest.mark.parametrize("name", FEATURES if TAKES_ALL else dice().sample(list(FEATURES), 5))
def test_any_call_for_a_feature_may_fail(name):
    if "sandbox" in name and sandboxes.ABI < 6:
        pytest.skip("a sandbox needs the one seccomp listener, unless Landlock scopes signals")
    with HookedSupervisor() as supervisor:
        sweep = Sweep(supervisor, FEATURES[name]())
        fail = leaving_as_it_was(sweep, rehearse(sweep))
        fail_each(name, dict(sweep.counts), fail, sample=4)


@pytest.mark.skipif(bool(os.environ.get("SANITIZERS")),
                    reason="a worker's calls cannot be told from its sanitizer's")
def test_a_command_never_runs_without_its_input():
    with HookedSupervisor() as supervisor:
        sweep = Sweep(supervisor, CommandRun())
        sweep.run()
        seeks = Series("worker", "lseek", errno.ENOMEM)
        assert any([sweep.run((seeks, number + 1)) for number in range(sweep.counts[seeks] + 1)])


def test_a_home_goes_with_its_process_though_the_loop_has_no_memory():
    def refuse(call):
        return -errno.ENOMEM if call.name == ASKING and call.thread == supervisor.pid else None

    with HookedSupervisor() as supervisor:
        sweep = Sweep(supervisor, CommandRun(preload=False))
        pid = sweep.operation.program.pid
        (home,) = supervisor.state.glob("sandbox-homes/*/*")
        (home / "input").touch()
        supervisor.order(asks=True)
        sweep.interceptor.decide = refuse
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not home.exists(), "its home to be removed")
        sweep.interceptor.release()
