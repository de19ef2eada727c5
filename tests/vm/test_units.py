"""The daemon as an unprivileged user's systemd unit. Only for the machine that run.sh boots."""

import os
import signal
import subprocess

import pytest

import cgroups
import intruder
import ops
import processes
from polling import wait_until
from supervisor import Supervisor
from system_calls import Script

UID = 1000
UNIT = "supervisor-under-test.service"
P_LIMITS = 0x50
SANDBOX = ("CapabilityBoundingSet=", "NoNewPrivileges=yes", "ProtectKernelTunables=yes",
           "ProtectProc=invisible", "ProtectSystem=strict", "RestrictNamespaces=yes",
           "RestrictRealtime=yes", "RestrictSUIDSGID=yes", "SystemCallArchitectures=native",
           "SystemCallErrorNumber=EPERM",
           "SystemCallFilter=@system-service seccomp landlock_create_ruleset landlock_add_rule "
           "landlock_restrict_self")


class Unit(Supervisor):
    """Of the system's manager, or the user's."""

    def __init__(self, manager):
        super().__init__()
        self.manager = manager
        self.group = None
        for path in (self.folder, self.stderr_path):
            os.chown(path, UID, UID)

    def _systemd(self, tool, *args):
        user = {"user": UID, "env": {"XDG_RUNTIME_DIR": f"/run/user/{UID}"}}
        return subprocess.check_output([tool, f"--{self.manager}", *args], text=True,
                                       **(user if self.manager == "user" else {})).strip()

    def _show(self, name):
        return self._systemd("systemctl", "show", "--value", "-p", name, UNIT)

    def start(self, *settings):
        if self.manager == "system":
            settings += (f"User={UID}", f"ReadWritePaths={self.folder}", *SANDBOX)
        settings += ("Type=exec", "KillMode=mixed", "OOMPolicy=continue",
                     f"StandardOutput=append:{self.stderr_path}",
                     f"StandardError=append:{self.stderr_path}",
                     f"Environment=TEST_SUPERVISOR={self.folder}",
                     f"ExecStopPost=/bin/sh {self.folder}/after")
        self._systemd("systemd-run", "--quiet", "--collect", f"--unit={UNIT}",
                      *(f"--property={setting}" for setting in settings), *self.command())
        self.process = self.pid = int(self._show("MainPID"))
        self.group = cgroups.mount() / self._show("ControlGroup")[1:]
        # It looks before systemd removes the unit's cgroup, with whatever we had left in it.
        (self.folder / "after").write_text(
            f"cd {self.group}; echo $EXIT_STATUS $(find -name 'meshvisor.*') >{self.folder}/end")
        wait_until(lambda: self.adm("status", code=None).returncode == 0, "it to answer")
        return self

    def stop(self):
        self.process = None
        self._systemd("systemctl", "stop", UNIT)
        assert (self.folder / "end").read_text() == "0\n", self.stderr
        wait_until(lambda: self._show("LoadState") == "not-found", "the unit to go")
        assert not self.group.exists()


@pytest.fixture(params=["system", "user"])
def unit(request):
    with Unit(request.param) as made:
        yield made


@pytest.fixture
def system_unit():
    with Unit("system") as made:
        yield made


@pytest.fixture
def delegated(system_unit):
    return system_unit.start("Delegate=yes")


def setting(group, name):
    return (group / name).read_text().strip()


def cores_used(clients, ms=3000):
    for client in clients:
        client.begin_task(ops.OP_BURN, ms)
    return [client.reply().result / ms for client in clients]


def test_a_worker_that_passes_mem_mb_is_killed_and_reported(unit):
    program = unit.start("Delegate=yes").run(mem_mb=64)
    assert processes.proc_status(program.pid)["Uid"].split() == [str(UID)] * 4
    assert program.status()["limits"]["mem_mb"]["by"] == "cgroup"
    group = cgroups.of(program.pid)
    assert setting(group, "memory.swap.max") == "0"
    grandchild = program.task(ops.OP_GRANDCHILD)
    assert program.task(ops.OP_ALLOCATE, 40) == 40

    reply = program.client.task(ops.OP_ALLOCATE, 40)
    print(reply.message)
    assert (reply.status, reply.signal) == ("crashed", signal.SIGKILL)
    assert "ran out of memory at mem_mb (64 MiB)" in reply.message
    assert program.status()["last_crash"]["cause"] == "out_of_memory"
    program.wait_for_log("ran out of memory at mem_mb (64 MiB)")
    assert program.task(ops.OP_ALLOCATE, 40) == 40
    wait_until(lambda: not group.exists() and not processes.exists(grandchild), "the clean-up")


def test_a_standby_has_its_own_memory_and_its_own_cause_of_death(delegated):
    program = delegated.run(mem_mb=64, standby=True)
    for crashes, cause in enumerate(["out_of_memory", "signal", "out_of_memory"], 1):
        standby = wait_until(lambda: program.status()["standby_pid"], "a standby")
        if cause == "signal":
            os.kill(program.task(ops.OP_PID), signal.SIGKILL)
        else:
            assert "mem_mb" in program.client.task(ops.OP_ALLOCATE, 100).message
        assert program.wait_for(crashes=crashes)["last_crash"]["cause"] == cause
        assert program.task(ops.OP_PID) == standby


def test_a_worker_under_a_wrapper_script_is_reported_too(delegated):
    program = delegated.run(script="/opt/build/tests/workers/probe; exit 3", mem_mb=64)
    assert "ran out of memory at mem_mb" in program.client.task(ops.OP_ALLOCATE, 100).message


def test_the_units_own_limit_is_not_blamed_on_mem_mb(system_unit):
    program = system_unit.start("Delegate=yes", "MemoryMax=100M").run(mem_mb=500)
    assert "the service ran out of memory" in program.client.task(ops.OP_ALLOCATE, 200).message
    assert program.status()["last_crash"]["cause"] == "out_of_memory"


def test_a_programs_processes_share_its_cpu(unit):
    keys = {"nodes": 2, "isolation": "process"}
    capped = unit.start("Delegate=yes").run("capped", cpu=0.2, **keys)
    free = unit.run("free", **keys)
    used = [sum(cores_used([program.new_client(), program.new_client()]))
            for program in (capped, free)]
    print(f"{used[0]:.3f} cores with cpu = 0.2, and {used[1]:.3f} without")
    assert 0.1 < used[0] < 0.25 and used[1] > 2 * used[0]
    assert capped.slot.control[P_LIMITS] == 1


@pytest.mark.parametrize("keys", [{"nice": 19}, {"background": True}], ids=str)
def test_a_program_in_a_cgroup_of_its_own_still_yields(system_unit, keys):
    system_unit.start("Delegate=yes", "CPUAffinity=0")
    programs = system_unit.run("meek", mem_mb=64, **keys), system_unit.run("free")
    meek, free = cores_used([program.client for program in programs])
    print(f"{meek:.3f} cores beside {free:.3f}")
    assert meek < free / 5


def test_the_smallest_and_largest_values_are_accepted(delegated):
    for name, cpu, quota in (("least", 0.01, 1000), ("most", 1024, 102400000)):
        program = delegated.run(name, cpu=cpu, mem_mb=0xFFFFFFFF, nice=1, background=True)
        assert setting(cgroups.of(program.pid).parent, "cpu.max") == f"{quota} 100000"
        assert program.slot.control[P_LIMITS] == 15


def test_a_sandboxed_program_is_refused_every_attempt_under_a_unit(delegated):
    intruder.try_everything(delegated, "forks")


@pytest.mark.parametrize("shape", ["executed", "forks"])
def test_a_sandboxed_process_has_bounds_on_processes_and_memory(delegated, shape):
    program = intruder.run(delegated, shape=shape)
    group = cgroups.of(intruder.result(program, "getpid"))
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    assert half - (1 << 20) <= int(setting(group, "memory.max")) <= half
    assert 1000 < intruder.result(program, "BROOD", 1100) < 1024
    assert "max 0" not in setting(group, "pids.events")
    program.adm("stop")
    wait_until(lambda: not group.exists(), "all of them to end")

    small = intruder.run(delegated, "small", shape, mem_mb=64)
    assert intruder.result(small, "FILL_SHARED", 20 << 20) == 0
    reply = small.client.call(Script(("FILL_SHARED", 100 << 20)).request())
    assert "ran out of memory at mem_mb (64 MiB)" in reply.message


def test_nothing_is_touched_without_delegation(unit):
    """The user's manager leaves the cgroup writable, and these settings give it controllers."""
    program = unit.start("MemoryMax=1G", "CPUWeight=100").run(cpu=0.2, mem_mb=64)
    assert cgroups.of(unit.pid) == cgroups.of(program.pid) == unit.group
    assert cgroups.below(unit.group) == []
    assert setting(unit.group, "cgroup.subtree_control") == ""
    limits = program.status()["limits"]
    assert not limits["cpu"]["in_force"] and "Delegate=yes" in limits["cpu"]["why"]
    assert limits["mem_mb"]["by"] == "RLIMIT_DATA"
    assert program.task(ops.OP_ALLOCATE, 100) == ops.REFUSED
