"""What a sandboxed worker may not do. helpers/attempts.py has the attempts."""

import ctypes
import errno
import mmap
import os
import re
import shutil
import socket
import stat
import struct
from os import O_WRONLY

import pytest

import attempts
import intruder
import processes
import sandboxes
from attempts import opening
from polling import wait_until
from sandboxes import ABI, each_abi, needs_landlock
from supervisor import built
from system_calls import FIRST, number_of

MASKED_EQ = 7
OLD_ABI = min(ABI, 2)
# Every shape at both ends, and forks in between.
SETTINGS = {(shape, abi, as_nobody) for shape in intruder.SHAPES
            for abi, as_nobody in ((ABI, False), (OLD_ABI, True))}
SETTINGS |= {("forks", ABI, True), ("forks", OLD_ABI, False)}
each_shape = pytest.mark.parametrize("shape", ["executed", "forks", "lone"])


@needs_landlock
@pytest.mark.parametrize("shape, abi, as_nobody", sorted(SETTINGS))
def test_every_attempt_is_refused_and_succeeds_without_the_key(unstarted, shape, abi, as_nobody):
    intruder.try_everything(intruder.start(unstarted, abi, as_nobody), shape)


def forbid_namespaces():
    """With a filter, as a default container does."""
    seccomp, allow, refuse = ctypes.CDLL("libseccomp.so.2"), 0x7FFF0000, 0x50000
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    new_user = struct.pack("IIQQ", 0, MASKED_EQ, attempts.CLONE_NEWUSER, attempts.CLONE_NEWUSER)
    for name, code, test in (("unshare", errno.EPERM, None), ("clone", errno.EPERM, new_user),
                             ("clone3", errno.ENOSYS, None), ("mount", errno.EPERM, None)):
        assert seccomp.seccomp_rule_add_array(rules, refuse | code, number_of(name), bool(test),
                                              test) == 0
    assert seccomp.seccomp_load(rules) == 0


@needs_landlock
def test_the_sandbox_holds_where_user_namespaces_are_forbidden(unstarted):
    supervisor = intruder.start(unstarted, as_nobody=True, prepare=forbid_namespaces)
    lacking = intruder.try_everything(supervisor, "threads")
    assert {"escape: unshare", "escape: clone", "escape: clone3"} <= set(lacking)


@needs_landlock
@each_abi
def test_the_network_key_opens_ip_and_nothing_else(unstarted, abi):
    supervisor = intruder.start(unstarted, abi)
    with intruder.targets_for(supervisor) as targets:
        program = intruder.run(supervisor, network=True, **targets.keys)
        allowed = attempts.gather({"ip": attempts.over_ip(targets)})
        every = attempts.every(targets, supervisor.socket)
        others = {name: script for name, script in every.items() if name not in allowed}
        attempts.require_refused(others, program.call, targets)
        assert attempts.require_possible(allowed, program.call, targets) == []
        assert targets.reached() == {"tcp", "udp", "tcp6"} & set(targets.sockets)
    # The filter answers, and not the kernel, which might load a module to find out.
    assert intruder.error(program, ("socketpair", socket.AF_INET, 1, 0, bytes(8))) == "ENOSYS"
    assert intruder.error(program, ("socket", socket.AF_INET, socket.SOCK_RDM, 0)) == "ENOSYS"


@needs_landlock
@pytest.mark.parametrize("shape", ["executed", "forks"])
def test_no_descriptor_that_it_is_given_sends_to_an_address(supervisor, shape):
    program = intruder.run(supervisor, shape=shape)
    held = processes.descriptors(intruder.result(program, "getpid"))
    (shelf,) = (fd for fd, name in held.items() if name.startswith("socket:"))
    with intruder.targets_for(supervisor) as targets:
        address = attempts.address_of(targets.sockets["datagram"])
        intruder.error(program, ("sendto", shelf, "x", 1, socket.MSG_NOSIGNAL, *address))
        assert targets.reached() == set()


@needs_landlock
@each_shape
def test_the_supervisors_files_and_other_programs_are_out_of_reach(supervisor, shape):
    free = intruder.run(supervisor, "free", "threads", sandbox=False)
    program = intruder.run(supervisor, shape=shape)
    image = os.readlink(f"/proc/{program.status()['pids'][0]}/exe")
    program.wait_for_log("")
    steps = [opening(path) for path in (free.manifest, supervisor.catalog, supervisor.state,
                                        supervisor.state / "logs", supervisor.mailbox_path,
                                        os.readlink(f"/proc/{free.pid}/exe"))]
    steps += [opening(program.manifest, O_WRONLY), opening(program.executable, O_WRONLY),
              opening(program.folder / "new", os.O_CREAT), opening(f"{image}.new", os.O_CREAT)]
    for step in steps:
        assert (intruder.error(program, step), intruder.error(free, step)) == ("EACCES", None), step


@needs_landlock
def test_a_catalog_among_the_systems_folders_stays_hidden(unstarted):
    share, system = unstarted.folder / "share", "/usr/local/share"
    for name in "deep/catalog/other/data", "deep/fonts/data":
        (share / name).parent.mkdir(parents=True)
        (share / name).touch()
    (share / "link").symlink_to("deep/catalog")
    bind = f'mount --bind {share} {system} && exec "$@"'  # which only the supervisor sees
    unstarted.start("--catalog", f"{system}/deep/catalog",
                    wrapper=[*processes.unshare("--mount"), "sh", "-c", bind, "sh"])
    program = intruder.run(unstarted)
    assert intruder.error(program, opening(f"{system}/deep/fonts/data")) is None
    for name in "deep/catalog", "deep/catalog/other/data", "link/other/data":
        assert intruder.error(program, opening(f"{system}/{name}")) == "EACCES"


@needs_landlock
@each_shape
def test_it_has_no_capability_and_little_of_the_environment(unstarted, shape):
    given = {"TOKEN": "secret", "LC_TIME": "C", "TZ": "UTC", "LANG": "C", "LANGUAGE": "secret"}
    program = intruder.run(unstarted.start(env=given), shape=shape, env=["OWN=1"])
    seen = intruder.environment(program)
    names = {name for name in seen if not name.startswith(("MESH", "LC_"))}
    assert names == {"PATH", "LANG", "TZ", "HOME", "TMPDIR", "OWN", "ASAN_OPTIONS",
                     "LD_LIBRARY_PATH"}
    assert seen["LC_TIME"] == "C" and "MESHVISOR_SOCKET" not in seen
    for pid in unstarted.processes() - {unstarted.pid}:
        status = processes.proc_status(pid)
        assert not status or [int(status[name], 16) for name in (
            "CapEff", "CapPrm", "CapInh", "CapAmb", "NoNewPrivs")] == [0, 0, 0, 0, 1]


@needs_landlock
def test_an_unknown_call_gets_enosys_and_kills_nothing(supervisor):
    program = intruder.run(supervisor)
    pid = intruder.result(program, "getpid")
    # The kernel knows the second, and would answer EINVAL.
    for step in ("unknown",), ("clone3", 0, 0):
        assert intruder.error(program, step) == "ENOSYS"
    assert intruder.result(program, "getpid") == pid


def waiting_child(program):
    """With max_tasks = 1, the process that will take the next call."""
    last, nursery = intruder.do(program, ("getpid",), ("getppid",)).results

    def ready():
        return [pid for pid in processes.children(nursery) - {last}
                if processes.proc_status(pid).get("State", "")[:1] == "S"
                and "landlock" not in str(processes.descriptors(pid))]

    return wait_until(ready, "the next call's process")[0]


def only_names_a_proc_file(pid, fd, name):
    flags = re.search(rb"flags:\s*(\d+)", processes.proc_file(pid, f"fdinfo/{fd}"))[1]
    return name.startswith("/proc/") and int(flags, 8) & os.O_PATH


@needs_landlock
def test_a_lone_call_holds_nothing_of_any_other(supervisor):
    program = intruder.run(supervisor, shape="lone", nodes=2)
    pid = waiting_child(program)
    held = {fd: name for fd, name in processes.descriptors(pid).items()
            if name != "/dev/null" and not stat.S_ISDIR(os.stat(f"/proc/{pid}/fd/{fd}").st_mode)
            and not only_names_a_proc_file(pid, fd, name)}
    assert set(held) == {1, 2, 3, 8} and all(name.startswith("pipe:") for name in held.values())

    shared = re.findall(r"^(\w+)-(\w+) ...s .*?/(\S+)", processes.proc_file(pid, "maps").decode(),
                        re.M)
    views = [int(end, 16) - int(start, 16) for start, end, name in shared if "handoff" not in name]
    assert len(views) == 1 and views[0] <= 2 * mmap.PAGESIZE, shared


@needs_landlock
def test_a_lone_call_cannot_widen_a_mapping(supervisor):
    page = mmap.PAGESIZE
    mapping = "mmap", 0, 2 * page, 3, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, -1, 0
    free = intruder.run(supervisor, "free", "lone", sandbox=False)
    program = intruder.run(supervisor, shape="lone")
    for step in ("mremap", FIRST, page, 2 * page, 1), ("remap_file_pages", FIRST, page, 0, 1, 0):
        assert intruder.error(free, mapping, step) is None
        assert intruder.error(program, mapping, step) == "ENOSYS"


@needs_landlock
def test_a_worker_that_cannot_be_preloaded_never_gets_lone_calls(supervisor):
    program = supervisor.add(script="./real; exit", sandbox=True, max_tasks=1, restart="never",
                             env=["ASAN_OPTIONS=detect_leaks=0"])
    shutil.copy(built("tests/workers/intruder"), program.folder / "real")
    message = program.adm("start", code=None).stderr
    assert "cannot be forked, which sandbox with max_tasks = 1 needs" in message
    assert supervisor.client(program.name).task(0).status != "ok"


def test_without_landlock_a_sandboxed_program_is_not_loaded(unstarted):
    supervisor = sandboxes.start(unstarted, 0)
    refusal = intruder.add(supervisor).adm("start", code=None)
    assert refusal.returncode != 0 and "sandbox = true, but" in refusal.stderr
    assert "Landlock" in refusal.stderr
    assert supervisor.processes() == {supervisor.pid}
    assert intruder.result(intruder.run(supervisor, "free", sandbox=False), "getpid") > 0
