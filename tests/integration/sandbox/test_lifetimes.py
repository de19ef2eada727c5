"""What a sandboxed process leaves behind: temporary files and descendants."""

import os
import resource
import signal
from os import O_CREAT, O_WRONLY
from pathlib import Path

import pytest

import intruder
import ops
import processes
from attempts import HERE, opening
from intruder import do, error
from polling import wait_until
from sandboxes import each_abi, needs_landlock

pytestmark = needs_landlock
NESTED = "n" * 100

LIMITS_SANDBOX = 24  # its offset in the task file


def home_of(program):
    seen = intruder.environment(program)
    assert seen["HOME"] == seen["TMPDIR"]
    return Path(seen["HOME"])


def litter(program, home, keepsake):
    """Deeper than any path can name, in folders that cannot be listed."""
    do(program, ("symlinkat", keepsake.parent, HERE, home / "link"),
       ("mkdirat", HERE, home / "closed", 0), ("chdir", home), ("NEST", NESTED, 50),
       opening("file", O_CREAT), in_child=True)


def group_members(group):
    return [pid for pid in processes.all_pids() if processes.is_alive(pid) and
            processes.proc_file(pid, "stat").rpartition(b")")[2].split()[2:3] == [b"%d" % group]]


@pytest.mark.parametrize("shape", ["executed", "forks"])
def test_each_process_has_a_folder_that_ends_with_it(unstarted, shape):
    program = intruder.run(intruder.start(unstarted, as_nobody=True), shape=shape)
    standby = wait_until(lambda: program.status()["standby_pid"], "a standby")
    home = home_of(program)
    others = set(home.parent.iterdir()) - {home}
    assert len(others) == (2 if shape == "forks" else 1)
    for other in *others, home.parent:
        assert error(program, opening(other / "new", O_CREAT | O_WRONLY)) == "EACCES"
    # Only a template's can be read.
    assert sum(error(program, opening(other)) is None for other in others) == (shape == "forks")

    litter(program, home, program.manifest)
    os.kill(intruder.result(program, "getpid"), signal.SIGKILL)
    wait_until(lambda: not home.exists(), "its folder to go")
    assert intruder.result(program, "getpid") == standby and home_of(program) in others
    assert program.manifest.exists()
    program.adm("unload")
    wait_until(lambda: not home.parent.exists(), "the program's folder to go")


def test_the_next_supervisor_removes_the_folders_of_one_that_was_killed(unstarted):
    program = intruder.run(intruder.start(unstarted, as_nobody=True), shape="threads")
    home = home_of(program)
    litter(program, home, program.manifest)
    unstarted.stop(signal.SIGKILL)
    wait_until(lambda: not unstarted.processes(), "its worker to end")
    assert (home / NESTED).exists()
    intruder.start(unstarted, as_nobody=True)
    assert not (home / NESTED).exists() and program.manifest.exists()


@each_abi
@pytest.mark.parametrize("shape", ["threads", "forks"])
def test_descendants_that_keep_forking_end_with_their_worker(unstarted, shape, abi):
    program = intruder.run(intruder.start(unstarted, abi), shape=shape, standby=False)
    worker = do(program, ("getpid",), ("CHILD",), ("RELAY",), ("RELAY",)).results[0]
    assert len(group_members(worker)) > 1
    os.kill(worker, signal.SIGKILL)
    program.wait_for(crashes=1)
    program.adm("stop")
    wait_until(lambda: unstarted.processes() == {unstarted.pid}, "all of them to end")
    assert group_members(worker) == []


@each_abi
def test_no_child_or_file_of_a_lone_call_meets_the_next(unstarted, abi):
    program = intruder.run(intruder.start(unstarted, abi), shape="lone")
    for deed in "CHILD", "RELAY":
        group = do(program, ("getpgid", 0), (deed,)).results[0]
        assert intruder.result(program, "getpgid", 0) != group
        assert group_members(group) == []

    file = home_of(program) / "left"
    do(program, opening(file, O_CREAT | O_WRONLY))
    assert error(program, opening(file)) in ("ENOENT", "EACCES")
    wait_until(lambda: not file.exists(), "the file to go")
    assert program.status()["crashes"] == 0


def test_without_a_cgroup_it_yields_processes_and_memory(unstarted):
    most = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    most = 100_000 if most == resource.RLIM_INFINITY else most
    intruder.start(unstarted, flags=["--cgroup", "none"],
                   prepare=lambda: resource.setrlimit(resource.RLIMIT_NPROC, (most, most)))
    pid = intruder.result(intruder.run(unstarted, shape="forks"), "getpid")
    assert resource.prlimit(pid, resource.RLIMIT_NPROC) == (most // 2, most // 2)
    assert processes.proc_file(pid, "oom_score_adj") == b"1000\n"


def test_a_fork_is_confined_whatever_its_template_read_in_the_task_file(supervisor):
    program = supervisor.add(sandbox=True, preload=True, env=["START_AWAITS=go"])
    starting = program.begin_start()
    program.wait_for_log("waiting for go")
    (fd,) = (fd for fd, name in processes.descriptors(supervisor.pid).items()
             if "meshvisor-tasks" in name)
    processes.pause(supervisor.pid)  # or it would mend the word
    with open(f"/proc/{supervisor.pid}/fd/{fd}", "r+b", 0) as file:
        os.pwrite(file.fileno(), bytes(4), LIMITS_SANDBOX)
    (program.folder / "go").touch()
    (template,) = processes.children(supervisor.pid)
    wait_until(lambda: b"meshvisor-tasks" in processes.proc_file(template, "maps")
               and processes.proc_status(template)["State"][0] == "S", "it to read the file")
    os.kill(supervisor.pid, signal.SIGCONT)
    supervisor.finish(starting)
    filters = [int(processes.proc_status(pid)["Seccomp_filters"])
               for pid in (template, program.task(ops.OP_PID))]
    assert filters[1] == filters[0] + 1
