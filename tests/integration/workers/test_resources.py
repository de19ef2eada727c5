"""cpu, mem_mb, nice and background, as far as they go without controllers. See tests/vm too."""

import os
import resource
import signal

import pytest

import cgroups
import ops
import processes
from polling import wait_until
from supervisor import ENDLESS_BACKOFF, Supervisor

P_LIMITS = 0x50
LIMIT_MEM, LIMIT_NICE, LIMIT_BG = 2, 4, 8

without_asan = pytest.mark.skipif("address" in os.environ.get("SANITIZERS", ""),
                                  reason="ASan's shadow memory does not fit under RLIMIT_DATA")


@pytest.fixture
def group():
    with cgroups.temporary() as made:
        yield made


@pytest.fixture
def unstarted(request):
    """Ends before the group does, whose end would hide a process that was left behind."""
    if "group" in request.fixturenames:
        request.getfixturevalue("group")
    with Supervisor() as supervisor:
        yield supervisor


@pytest.fixture
def managing(unstarted, group):
    return unstarted.start("--cgroup", group)


def mark_as_systemd_does(group):
    try:
        os.setxattr(group, "user.delegate", b"1")
    except OSError as error:
        pytest.skip(f"this kernel's cgroups take no attributes: {error}")


def priorities(pid):
    threads = [int(tid) for tid in os.listdir(f"/proc/{pid}/task")]
    return {(os.getpriority(os.PRIO_PROCESS, tid), os.sched_getscheduler(tid)) for tid in threads}


def refusal(supervisor, *flags, code=1):
    return supervisor.finish(supervisor.spawn(supervisor.command(*flags)), code).stderr


def test_every_thread_yields_and_again_after_a_crash(supervisor, worker):
    before = priorities(supervisor.pid)
    program = supervisor.run(worker=worker, nodes=3, nice=19, background=True)
    for _ in range(2):
        pid = program.task(ops.OP_PID)
        assert len(processes.threads(pid)) >= 3
        assert priorities(pid) == {(19, os.SCHED_IDLE)}
        assert program.client.task(ops.OP_SEGV).status == "crashed"
        program.wait_for(online=3)
    assert program.slot.control[P_LIMITS] == LIMIT_NICE | LIMIT_BG
    assert priorities(supervisor.pid) == priorities(supervisor.run("free").pid) == before


def test_nice_never_raises_a_worker_above_its_supervisor(unstarted):
    unstarted.start(prepare=lambda: os.nice(10))
    assert priorities(unstarted.run(nice=3).pid) == priorities(unstarted.pid)


@without_asan
def test_without_a_cgroup_memory_is_refused_at_mem_mb(supervisor, worker):
    program = supervisor.run(worker=worker, mem_mb=200)
    assert resource.prlimit(program.pid, resource.RLIMIT_DATA) == (200 << 20, 200 << 20)
    assert program.task(ops.OP_ALLOCATE, 100) == 100
    assert program.task(ops.OP_ALLOCATE, 100) == ops.REFUSED
    assert supervisor.run("free").task(ops.OP_ALLOCATE, 201) == 201


@without_asan
def test_mem_mb_never_loosens_the_supervisors_own_limit(unstarted):
    own = (1 << 30, 1 << 30)
    unstarted.start(prepare=lambda: resource.setrlimit(resource.RLIMIT_DATA, own))
    assert resource.prlimit(unstarted.run(mem_mb=0xFFFFFFFF).pid, resource.RLIMIT_DATA) == own


@without_asan
def test_status_and_the_log_say_which_limits_are_in_force(unstarted):
    program = unstarted.start("--cgroup", "none").run(cpu=0.25, mem_mb=200, nice=19)
    why = "the supervisor has --cgroup none"
    assert program.status()["limits"] == {
        "cpu": {"value": 0.25, "in_force": False, "by": None, "why": why},
        "mem_mb": {"value": 200, "in_force": True, "by": "RLIMIT_DATA", "why": why},
        "nice": {"value": 19, "in_force": True, "by": "setpriority", "why": None},
    }
    assert program.slot.control[P_LIMITS] == LIMIT_MEM | LIMIT_NICE
    assert b"cpu is not in force" in unstarted.adm("status").stdout
    program.adm("restart")
    for line in (f"cpu = 0.25 is not in force, since {why}",
                 f"mem_mb = 200 is in force, by RLIMIT_DATA, since {why}",
                 "nice = 19 is in force, by setpriority"):
        assert f" {line}\n" in program.adm("status").stdout.decode()
        assert program.log().count(line) == 1
    assert unstarted.run("free").status()["limits"] == {}


def test_the_supervisor_moves_into_a_leaf_and_leaves_nothing(managing, group):
    leaf = cgroups.of(managing.pid)
    assert (leaf.name, leaf.parent.parent) == ("supervisor", group)
    assert cgroups.of(managing.run("free").pid) == leaf
    limit = managing.run(cpu=1).status()["limits"]["cpu"]
    assert not limit["in_force"] and "was not given the controller" in limit["why"]
    managing.stop()
    assert cgroups.below(group) == []


def test_a_worker_is_in_its_cgroup_from_its_first_instruction(managing):
    program = managing.add(script="exec grep ^0:: /proc/self/cgroup", cpu=1, **ENDLESS_BACKOFF)
    program.begin_start()
    output = program.wait_for(crashes=1)["last_crash"]["output"]
    subtree = cgroups.of(managing.pid).parent
    assert (cgroups.mount() / output.removeprefix("0::/")).match(f"{subtree}/test-*/process-*")


def test_each_process_has_a_cgroup_that_ends_with_it(managing):
    program = managing.run(cpu=1, nodes=2, isolation="process", standby=True)
    pids = program.wait_for(online=2)["pids"]
    groups = [cgroups.of(pid) for pid in pids]
    (shared,) = {group.parent for group in groups}
    assert len(set(groups)) == 3

    os.kill(pids[0], signal.SIGKILL)
    assert program.wait_for(crashes=1)["last_crash"]["cause"] == "signal"
    wait_until(lambda: not groups[0].exists(), "the dead worker's cgroup to go")
    assert [cgroups.of(pid) for pid in pids[1:]] == groups[1:]
    program.adm("stop")
    wait_until(lambda: cgroups.below(shared) == [], "the others to go")
    program.adm("unload")
    wait_until(lambda: not shared.exists(), "the program's cgroup to go")


def test_each_fork_has_a_cgroup_of_its_own(managing):
    program = managing.run(cpu=1, nodes=2, isolation="process", preload=True, nice=3,
                           backoff_ms=10, backoff_max_ms=10)
    groups = [cgroups.of(pid) for pid in program.status()["pids"]]
    assert len(set(groups)) == 3 and len({group.parent for group in groups}) == 1
    assert os.getpriority(os.PRIO_PROCESS, program.task(ops.OP_PID)) == 3

    room = groups[0].parent / "cgroup.max.descendants"
    room.write_text("0")
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    wait_until(lambda: "cannot make its cgroup" in program.status()["last_crash"]["message"])
    room.write_text("max")
    assert len({cgroups.of(pid) for pid in program.wait_for(online=2)["pids"]} - set(groups)) == 1
    wait_until(lambda: len(cgroups.below(room.parent)) == 3, "the other cgroups to go")


@pytest.mark.parametrize("end", ["stop", "crash"])
@pytest.mark.parametrize("keys", [{}, {"cpu": 1}], ids=["in-the-leaf", "in-its-own"])
def test_a_detached_grandchild_ends_under_cgroups_too(managing, keys, end):
    program = managing.run(**keys)
    grandchild = program.task(ops.OP_GRANDCHILD)
    assert cgroups.of(grandchild) == cgroups.of(program.pid) != cgroups.of(os.getpid())
    if end == "stop":
        program.adm("stop")
    else:
        assert program.client.task(ops.OP_SEGV).status == "crashed"
    wait_until(lambda: not processes.exists(grandchild), "the grandchild to go")


def test_all_that_is_in_a_workers_cgroup_ends_with_it(managing):
    """The reaper would find a descendant, so this one is none."""
    program = managing.run(cpu=1)
    group, lodger = cgroups.of(program.pid), managing.spawn(["cat"])
    (group / "nested").mkdir()
    cgroups.enter(group / "nested", lodger.pid)
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    wait_until(lambda: not group.exists(), "its cgroup to go")
    assert lodger.wait() == -signal.SIGKILL


def test_a_worker_that_cannot_have_its_cgroup_does_not_run(managing):
    room = cgroups.of(managing.pid).parent / "cgroup.max.descendants"
    room.write_text("2")
    program = managing.add(cpu=1, backoff_ms=10, backoff_max_ms=10)
    program.begin_start()
    crash = wait_until(lambda: program.status()["last_crash"], "a crash")
    assert crash["cause"] == "spawn" and "cannot put it in its cgroup" in crash["message"]
    room.write_text("max")
    program.wait_for(state="running")


def test_the_next_start_clears_what_a_killed_supervisor_left(managing, group):
    (group / "not-ours").mkdir()
    orphans = [managing.run(name, cpu=cpu).task(ops.OP_GRANDCHILD)
               for name, cpu in (("limited", 1), ("free", None))]
    old = cgroups.of(managing.pid).parent
    managing.stop(signal.SIGKILL)
    assert all(map(processes.is_alive, orphans))
    managing.start("--cgroup", group)
    wait_until(lambda: not any(map(processes.is_alive, orphans)), "the orphans to die")
    assert not old.exists()
    managing.stop()
    assert cgroups.below(group) == [group / "not-ours"]


def test_a_cgroup_that_systemd_marked_is_taken(unstarted, group):
    mark_as_systemd_does(group)
    unstarted.start(prepare=lambda: cgroups.enter(group))
    assert cgroups.of(unstarted.pid).parent.parent == group


@pytest.mark.parametrize("case", ["unmarked", "shared", "shared below", "declined"])
def test_any_other_cgroup_is_left_alone(unstarted, group, case):
    (group / "other").mkdir()
    if case != "unmarked":
        mark_as_systemd_does(group)
    if case.startswith("shared"):
        cgroups.enter(group if case == "shared" else group / "other", unstarted.spawn(["cat"]).pid)
    unstarted.start("--cgroup", "none" if case == "declined" else "auto",
                    prepare=lambda: cgroups.enter(group))
    program = unstarted.run(cpu=1)
    assert cgroups.of(unstarted.pid) == cgroups.of(program.pid) == group
    assert cgroups.below(group) == [group / "other"]
    words = {"unmarked": "Delegate=yes", "declined": "none"}.get(case, "holds other processes")
    assert words in program.status()["limits"]["cpu"]["why"]


def test_a_named_cgroup_that_cannot_be_had_stops_the_start(unstarted, group):
    cgroups.enter(group, unstarted.spawn(["cat"]).pid)
    assert "holds other processes" in refusal(unstarted, "--cgroup", group)
    assert "No such file" in refusal(unstarted, "--cgroup", group / "missing")
    assert "not a cgroup" in refusal(unstarted, "--cgroup", unstarted.folder)
    assert "absolute path" in refusal(unstarted, "--cgroup", "yes", code=2)
    assert cgroups.below(group) == []


def test_a_cgroup_serves_one_supervisor(managing, group):
    program = managing.run(cpu=1)
    pid = program.pid
    with Supervisor() as second:
        assert "another supervisor has the cgroup" in refusal(second, "--cgroup", group)
    assert program.task(ops.OP_PID) == pid
