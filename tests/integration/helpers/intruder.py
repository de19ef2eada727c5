"""tests/workers/intruder.c as a program, under a supervisor of root's or of a plain user's."""

import os
import shutil
import warnings

import attempts
import processes
import sandboxes
from polling import wait_until
from supervisor import built
from system_calls import Script
from targets import Targets

NOBODY = 65534
SHAPES = {
    "threads": {"isolation": "thread", "nodes": 2},
    "executed": {"isolation": "process", "standby": True},
    "forks": {"isolation": "process", "standby": True, "preload": True},
    "lone": {"isolation": "process", "standby": True, "preload": True, "max_tasks": 1},
}


def start(supervisor, abi=sandboxes.ABI, as_nobody=False, flags=(), **options):
    """A plain user's tests have no other user to be."""
    if as_nobody and os.geteuid() == 0:
        for path in supervisor.folder, supervisor.stderr_path:
            os.chown(path, NOBODY, NOBODY)
        options |= {"executable": shutil.copy(built("meshvisord"), supervisor.folder),
                    "user": NOBODY, "group": NOBODY, "extra_groups": []}
    return sandboxes.start(supervisor, abi, *flags, **options)


def targets_for(supervisor):
    owner = supervisor.folder.stat()
    return Targets(supervisor.folder / "targets", owner.st_uid, owner.st_gid)


def add(supervisor, name="test", shape="executed", env=(), **keys):
    # LeakSanitizer traces its own process.
    usual = {"sandbox": True, "request_bytes": 65536, "backoff_ms": 1,
             "env": ["ASAN_OPTIONS=detect_leaks=0", *env]}
    return supervisor.add(name, built("tests/workers/intruder"), **(usual | SHAPES[shape] | keys))


def run(supervisor, *args, **keys):
    return add(supervisor, *args, **keys).start()


def error(program, *steps, **options):
    return Script(*steps, **options).run(program.call).error


def do(program, *steps, **options):
    outcome = Script(*steps, **options).run(program.call)
    assert outcome.error is None, (steps, outcome.results)
    return outcome


def result(program, *step):
    return do(program, step).results[0]


def environment(program):
    text = do(program, ("ENVIRONMENT", bytes(16384))).data(0, 0).partition(b"\0")[0].decode()
    return dict(line.split("=", 1) for line in text.splitlines())


def run_with_kin(supervisor, name, shape, **keys):
    """Also returns the supervisor, and the program's processes but for the one that takes calls."""
    before = processes.children(supervisor.pid)
    program = run(supervisor, name, shape, **keys)
    if shape != "threads":
        wait_until(lambda: program.status()["standby_pid"], "a standby")
    own, parent = do(program, ("getpid",), ("getppid",)).results
    return program, processes.children(supervisor.pid) - before - {own} | {parent, supervisor.pid}


def try_everything(supervisor, shape):
    """Without the sandbox too, which shows that each attempt can succeed.

    Returns the names of those that cannot here.
    """
    def every(kin):
        groups = {f"kin {index}": attempts.on_a_process(pid) for index, pid in enumerate(kin)}
        # The kin come first, since a keeper is replaced once an escape has succeeded.
        return attempts.gather(groups) | attempts.every(targets, supervisor.socket)

    with targets_for(supervisor) as targets:
        confined, kin = run_with_kin(supervisor, "confined", shape, **targets.keys)
        assert len(kin) == {"threads": 1, "executed": 2, "forks": 3, "lone": 5}[shape]
        attempts.require_refused(every(kin), confined.call, targets, kin)
        assert confined.status()["crashes"] == 0

        free, kin = run_with_kin(supervisor, "free", shape, sandbox=False)
        before, tried = targets.state(), every(kin)
        lacking = attempts.require_possible(tried, free.call, targets)
        assert all(part != before[name] for name, part in targets.state().items())
    print(f"{len(tried) - len(lacking)} attempts count")
    if lacking:
        names = sorted({name.partition(": ")[2] for name in lacking})
        warnings.warn(f"not counted, since they fail even with no sandbox: {', '.join(names)}")
    return lacking
