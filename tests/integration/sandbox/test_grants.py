"""What a sandboxed worker may do, and the paths that its manifest adds."""

import os
import signal
import socket
import subprocess
from os import O_CREAT, O_DIRECTORY, O_RDWR, O_TRUNC, O_WRONLY

import pytest

import intruder
import processes
from attempts import AT_REMOVEDIR, HERE, opening
from intruder import do, error
from sandboxes import ABI, each_abi, needs_landlock
from system_calls import FIRST, SECOND, Outcome, Script

pytestmark = needs_landlock
each_shape = pytest.mark.parametrize("shape", ["threads", "forks", "lone"])


def use_folder(program, folder):
    file, inner = f"{folder}/made", f"{folder}/inner"
    moved = f"{inner}/moved" if ABI >= 2 else f"{folder}/moved"
    outcome = do(program, opening(file, O_RDWR | O_CREAT | O_TRUNC), ("write", FIRST, "abc", 3),
                 ("ftruncate", FIRST, 2), ("pread64", FIRST, bytes(4), 4, 0),
                 ("mkdirat", HERE, inner, 0o700), ("renameat2", HERE, file, HERE, moved, 0),
                 ("unlinkat", HERE, moved, 0), ("unlinkat", HERE, inner, AT_REMOVEDIR))
    assert outcome.data(3, 1).startswith(b"ab\0")


@each_abi
@each_shape
def test_it_can_do_what_ordinary_code_does(unstarted, shape, abi):
    supervisor = intruder.start(unstarted, abi, as_nobody=True)
    with intruder.targets_for(supervisor) as targets:
        program = intruder.run(supervisor, shape=shape, **targets.keys)
        for path in ("program.toml", program.executable, "/proc/self/exe", "/bin/sh", "/usr/share",
                     "/etc/ld.so.cache", "/dev/urandom", targets.readable / "file"):
            do(program, opening(path))
        do(program, opening("/dev/null", O_WRONLY | O_TRUNC), ("pipe2", bytes(8), 0),
           ("socketpair", socket.AF_UNIX, socket.SOCK_STREAM, 0, bytes(8)),
           ("setpriority", os.PRIO_PROCESS, 0, os.nice(0)))
        use_folder(program, targets.writable)
        use_folder(program, intruder.environment(program)["TMPDIR"])
        do(program, ("getpid",), ("gettid",), ("kill", FIRST, signal.SIGWINCH),
           ("tgkill", FIRST, SECOND, signal.SIGWINCH), ("tkill", SECOND, signal.SIGWINCH))
        outcome = do(program, ("CHILD",), ("kill", FIRST, signal.SIGKILL),
                     ("wait4", FIRST, bytes(4), 0, 0))
        assert outcome.data(2, 1)[0] == signal.SIGKILL
        assert program.status()["crashes"] == 0 and program.status()["sandbox"]


@each_abi
@each_shape
def test_an_abort_is_a_crash_with_a_backtrace(unstarted, shape, abi):
    program = intruder.run(intruder.start(unstarted, abi), shape=shape)
    reply = program.client.call(Script(("ABORT",)).request())
    assert (reply.status, reply.signal) == ("crashed", signal.SIGABRT)
    frames = program.supervisor.json("crashes", "--id", reply.crash_id)["backtrace"]
    assert any("libc" in (frame["module"] or "") for frame in frames) and len(frames) > 3


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a /proc for the test")
@pytest.mark.parametrize("shape", ["threads", "forks"])
def test_files_in_proc_stay_readable_when_the_kernel_drops_its_cache(unstarted, shape):
    unstarted.start(wrapper=processes.unshare("--mount", "--mount-proc"))
    program = intruder.run(unstarted, shape=shape, read_paths=["/proc/version"])
    # A remount drops what a lack of memory would, but only of the supervisor's own /proc.
    subprocess.run(["nsenter", "--mount", f"--target={unstarted.pid}",
                    "mount", "-o", "remount", "/proc"], check=True)
    do(program, opening("/proc/meminfo"), opening("/proc/version"))
    if shape == "threads":
        do(program, opening("/proc/self/status"))
    assert error(program, opening("/proc/cmdline")) == "EACCES"


def test_ls_has_no_complaint_about_extended_attributes(unstarted):
    done = unstarted.adm("sandbox", intruder.add(unstarted).folder, "--", "ls", "-l")
    assert b"program.toml" in done.stdout and not done.stderr


def test_paths_may_be_files_or_relative_or_behind_links(supervisor):
    with intruder.targets_for(supervisor) as targets:
        program = intruder.add(supervisor, read_paths=["outer//file", "../../targets/readable/"],
                               write_paths=["cache", str(targets.writable / "file")])
        (program.folder / "cache").mkdir()
        (program.folder / "outer").symlink_to("../../inner")
        (supervisor.folder / "inner").symlink_to(targets.hidden)
        (targets.readable / "later").symlink_to(targets.hidden / "folder")
        program.start()
        use_folder(program, "cache")
        do(program, opening(targets.hidden / "file"), opening(targets.readable, O_DIRECTORY),
           opening(targets.writable / "file", O_WRONLY | O_TRUNC))
        for step in (opening(targets.hidden), opening(targets.readable / "later"),
                     opening(targets.writable / "new", O_CREAT), opening("new", O_CREAT)):
            assert error(program, step) == "EACCES", step


@pytest.mark.parametrize("key, path, words", [
    ("read_paths", "missing", "No such file"), ("write_paths", "missing", "No such file"),
    ("read_paths", "circle", "Too many levels")])
def test_a_path_that_cannot_be_opened_is_named(supervisor, key, path, words):
    program = intruder.add(supervisor, shape="threads", restart="never", **{key: [path]})
    (program.folder / "circle").symlink_to("circle")
    message = program.adm("start", code=None).stderr
    assert f"{program.folder / path}: {words}" in message


@pytest.mark.parametrize("shape", ["threads", "forks"])
@pytest.mark.parametrize("named", ["writable/folder", "current"])
def test_a_link_that_a_worker_plants_grants_its_successor_nothing(supervisor, shape, named):
    with intruder.targets_for(supervisor) as targets:
        inner = targets.writable / "folder"
        (targets.folder / "current").symlink_to(inner)
        program = intruder.run(supervisor, shape=shape, standby=False, max_failures=3,
                               write_paths=[str(targets.writable)],
                               read_paths=[str(targets.folder / named)])
        pid = do(program, ("getpid",), ("unlinkat", HERE, inner, AT_REMOVEDIR),
                 ("symlinkat", targets.hidden, HERE, inner)).results[0]
        os.kill(pid, signal.SIGKILL)
        program.wait_for_log("leads through a link in write_paths")
        # A fork that was made before, and stood by, may take the call.
        reply = program.client.call(Script(opening(targets.hidden / "file")).request())
        assert reply.status != "ok" or Outcome(reply.data, 1).error == "EACCES"
