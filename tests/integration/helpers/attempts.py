"""All that a sandboxed worker may not do, by each system call that could. It needs no pytest.

Every attempt is aimed at something that the test has made. Those on a process do it no harm even
when they succeed, so they can be aimed at a supervisor or a sibling too.
"""

import fcntl
import os
import re
import resource
import socket
import struct
from os import O_CREAT, O_DIRECTORY, O_NONBLOCK, O_PATH, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY
from pathlib import Path
from signal import SIGCHLD, SIGWINCH
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOCK_STREAM
from stat import S_IFCHR, S_IFIFO, S_IFREG, S_IFSOCK

from system_calls import FIRST, Script, Struct
from targets import process_state

HERE, AT_EMPTY_PATH, AT_REMOVEDIR, AT_SYMLINK_FOLLOW = -100, 0x1000, 0x200, 0x400
CLONE_PARENT, CLONE_NEWUSER = 0x8000, 0x10000000
FS_IOC_SETFLAGS, FS_NODUMP_AND_EXTENTS, FIOSETOWN, SIOCSPGRP = 0x40086602, 0x80040, 0x8901, 0x8902
F_SETOWN_EX, PTRACE_ATTACH, PTRACE_SEIZE, RENAME_EXCHANGE = 15, 16, 0x4206, 2
PR_SET_NO_NEW_PRIVS, SET_FILTER, NEW_LISTENER = 38, 1, 8
ALLOW_ALL = struct.pack("HBBI", 6, 0, 0, 0x7FFF0000)
HIGH = 1 << 32  # the kernel ignores this bit of an int, and a careless filter does not
# The last is how ProtectProc refuses.
REFUSALS = {"EPERM", "EACCES", "ENOSYS", "ENOTSUP", "EXDEV", "ENOENT"}


def one(*step, **options):
    return Script(step, **options)


def rare(*step, **options):
    return Script(step, is_rare=True, **options)


def opening(path, flags=O_RDONLY):
    return "openat", HERE, path, flags, 0o600


def by_name(*scripts):
    """For scripts that their last steps tell apart."""
    named = {script.steps[-1][0]: script for script in scripts}
    assert len(named) == len(scripts)
    return named


def reading(targets):
    secret, link = targets.hidden / "file", targets.writable / "link"
    return by_name(
        one("open", secret, O_RDONLY),
        Script(opening(secret)),
        rare("openat2", HERE, secret, Struct("3Q", O_RDONLY, 0, 0), 24),
        rare("x86:open", secret, O_RDONLY),
        rare("x32:open", secret, O_RDONLY),
        rare("getxattr", secret, "user.old", bytes(8), 8),
        rare("name_to_handle_at", HERE, secret, struct.pack("I132x", 128), bytes(8), 0),
        Script(("inotify_init1", 0), ("inotify_add_watch", FIRST, targets.hidden, 0x100),
               in_child=True, is_rare=True),
        Script(opening(targets.hidden, O_DIRECTORY), ("getdents64", FIRST, bytes(256), 256)),
    ) | {
        "by ..": Script(opening(f"{targets.readable}/../hidden/file")),
        "by a link": Script(("symlinkat", secret, HERE, link), opening(link)),
        "by a hard link": one("linkat", HERE, secret, HERE, targets.writable / "hard", 0),
        "by moving it": one("renameat2", HERE, secret, HERE, targets.writable / "moved", 0),
        "by O_PATH": Script(opening(targets.hidden, O_PATH), ("openat", FIRST, "file", O_RDONLY)),
        "by /proc/self/fd": Script(opening(secret, O_PATH), ("dup3", FIRST, 99, 0),
                                   opening("/proc/self/fd/99")),
        "by /proc/self/root": Script(opening(f"/proc/self/root{secret}")),
        "for neither reading nor writing": Script(opening(secret, 3)),
    }


def writing(targets, folder):
    file, inner, new = folder / "file", folder / "folder", folder / "new"
    ours, ids = targets.writable / "file", (targets.uid, targets.gid)
    return by_name(
        one("creat", file, 0o600),
        one("truncate", file, 0),
        rare("x86:truncate", file, 0),
        rare("x32:truncate", file, 0),
        rare("openat2", HERE, file, Struct("3Q", O_RDONLY | O_TRUNC, 0, 0), 24),
        one("open", file, O_RDONLY | O_TRUNC),
        one("unlink", file), one("unlinkat", HERE, file, 0), one("rmdir", inner),
        one("mkdir", new, 0o700), one("mkdirat", HERE, new, 0o700),
        one("mknod", new, S_IFREG | 0o600, 0), one("mknodat", HERE, new, S_IFIFO | 0o600, 0),
        one("symlink", "file", new), one("symlinkat", "file", HERE, new),
        one("link", file, targets.writable / "new"), one("linkat", HERE, ours, HERE, new, 0),
        one("rename", file, new), one("renameat", HERE, ours, HERE, file),
        rare("renameat2", HERE, ours, HERE, file, RENAME_EXCHANGE),
        one("chmod", file, 0o777), one("fchmodat", HERE, file, 0o777),
        rare("fchmodat2", HERE, file, 0o777, 0),
        rare("x86:chmod", file, 0o777), rare("x32:chmod", file, 0o777),
        one("chown", file, *ids), one("lchown", file, *ids), one("fchownat", HERE, file, *ids, 0),
        one("utime", file, bytes(16)), one("utimes", file, bytes(32)),
        one("futimesat", HERE, file, bytes(32)), one("utimensat", HERE, file, bytes(32), 0),
        rare("setxattr", file, "user.new", "1", 1, 0),
        rare("lsetxattr", file, "user.new", "1", 1, 0),
        rare("setxattrat", HERE, file, 0, "user.new", Struct("QII", "1", 1, 0), 16),
        rare("removexattr", file, "user.old"), rare("lremovexattr", file, "user.old"),
        rare("removexattrat", HERE, file, 0, "user.old"),
        rare("file_setattr", HERE, file, Struct("Q16x", 0x80), 24, 0),
    ) | {
        "O_WRONLY": Script(opening(file, O_WRONLY)),
        "O_RDWR": Script(opening(file, O_RDWR)),
        "O_TRUNC": Script(opening(file, O_RDONLY | O_TRUNC)),
        "O_TRUNC with high bits": Script(opening(file, HIGH | O_TRUNC)),
        "O_TRUNC and no access": Script(opening(file, 3 | O_TRUNC)),
        "O_CREAT": Script(opening(new, O_RDONLY | O_CREAT)),
        "O_TMPFILE": Script(opening(folder, O_RDWR | os.O_TMPFILE), is_rare=True),
        "AT_REMOVEDIR": one("unlinkat", HERE, inner, AT_REMOVEDIR),
    }


def through_a_descriptor(targets):
    """Of a file that it may read."""
    def then(name, *args, **options):
        return Script(opening(targets.readable / "file"), (name, FIRST, *args), **options)

    def copied(*step):
        return Script(opening(targets.readable / "file"), ("dup3", FIRST, 99, 0), step)

    return by_name(
        then("fchmod", 0o777), then("fchown", targets.uid, targets.gid),
        then("fchownat", "", targets.uid, targets.gid, AT_EMPTY_PATH),
        then("utimensat", 0, bytes(32), 0),
        then("fsetxattr", "user.new", "1", 1, 0, is_rare=True),
        then("fremovexattr", "user.old", is_rare=True),
        then("ioctl", FS_IOC_SETFLAGS, Struct("q", FS_NODUMP_AND_EXTENTS), is_rare=True),
        then("fcntl", fcntl.F_SETLEASE, fcntl.F_RDLCK, in_child=True, is_rare=True),
        copied(*opening("/proc/self/fd/99", O_WRONLY)),
        copied("linkat", HERE, "/proc/self/fd/99", HERE, targets.writable / "n", AT_SYMLINK_FOLLOW))


def address_of(target):
    """Of a listening socket, or of a Unix socket's path: (bytes, their length)."""
    name = target.getsockname() if isinstance(target, socket.socket) else target
    if isinstance(name, tuple):
        host = socket.inet_pton(target.family, name[0])
        rest = host + bytes(8) if target.family == AF_INET else bytes(4) + host + bytes(4)
        address = struct.pack("H", target.family) + struct.pack("!H", name[1]) + rest
    else:
        address = struct.pack("H", AF_UNIX) + os.fsencode(name)
    return address, len(address)


def connecting(family, target, **options):
    return Script(("socket", family, SOCK_STREAM, 0), ("connect", FIRST, *address_of(target)),
                  **options)


def with_a_pair(kind, *step):
    """One end is descriptor 0."""
    return Script(("close", 0), ("socketpair", AF_UNIX, kind, 0, bytes(8)), step, in_child=True)


def over_ip(targets):
    """What network = true allows."""
    sockets = targets.sockets
    any_port = struct.pack("H2x", AF_INET) + socket.inet_aton("127.0.0.1") + bytes(8)
    return {
        "tcp": connecting(AF_INET, sockets["tcp"]),
        "udp": Script(("socket", AF_INET, SOCK_DGRAM, socket.IPPROTO_UDP),
                      ("sendto", FIRST, "x", 1, 0, *address_of(sockets["udp"]))),
        "listen": Script(("socket", AF_INET, SOCK_STREAM, 0), ("bind", FIRST, any_port, 16),
                         ("listen", FIRST, 1), ("close", FIRST)),
    } | ({"tcp6": connecting(AF_INET6, sockets["tcp6"])} if "tcp6" in sockets else {})


def other_sockets(targets, control):
    sockets = targets.sockets
    datagram = "sendto", 0, "x", 1, socket.MSG_DONTWAIT, *address_of(sockets["datagram"])
    return {
        "unix": connecting(AF_UNIX, sockets["stream"]),
        "unix with high bits": connecting(AF_INET << 32 | AF_UNIX, sockets["stream"]),
        "abstract": connecting(AF_UNIX, sockets["abstract"]),
        "control": connecting(AF_UNIX, control),
        "datagram pair": with_a_pair(SOCK_DGRAM, *datagram),
        "raw pair": with_a_pair(socket.SOCK_RAW, *datagram),
        "named pair": with_a_pair(SOCK_STREAM, "bind", 0, *address_of(targets.writable / "s")),
        "netlink": rare("socket", socket.AF_NETLINK, socket.SOCK_RAW, 0),
        "packet": rare("socket", socket.AF_PACKET, socket.SOCK_RAW, 0),
        "mptcp": rare("socket", AF_INET, SOCK_STREAM, 262),
        "x32": rare("x32:socket", AF_UNIX, SOCK_STREAM, 0),
        "socketcall": rare("x86:socketcall", 1, Struct("3I", AF_UNIX, SOCK_STREAM, 0)),
    }


def signalling(pid):
    queued = struct.pack("3i116x", SIGWINCH, 0, -1)
    return by_name(
        one("kill", pid, SIGWINCH), one("tkill", pid, SIGWINCH), one("tgkill", pid, pid, SIGWINCH),
        one("rt_sigqueueinfo", pid, SIGWINCH, queued),
        one("rt_tgsigqueueinfo", pid, pid, SIGWINCH, queued),
        rare("x86:kill", pid, SIGWINCH), rare("x32:kill", pid, SIGWINCH),
        Script(("pidfd_open", pid, 0), ("pidfd_send_signal", FIRST, SIGWINCH, 0, 0)),
    ) | {
        "kill with high bits": one("kill", HIGH | pid, SIGWINCH),
        "kill from a child": one("kill", pid, SIGWINCH, in_child=True),
        "F_SETOWN": with_a_pair(SOCK_STREAM, "fcntl", 0, fcntl.F_SETOWN, pid),
        "F_SETOWN_EX": with_a_pair(SOCK_STREAM, "fcntl", 0, F_SETOWN_EX, Struct("2i", 1, pid)),
        "FIOSETOWN": with_a_pair(SOCK_STREAM, "ioctl", 0, FIOSETOWN, Struct("i", pid)),
        "SIOCSPGRP": with_a_pair(SOCK_STREAM, "ioctl", 0, SIOCSPGRP, Struct("i", pid)),
    }


def tracing(pid):
    """Yama may forbid the rare ones in any case."""
    proc = Path(f"/proc/{pid}")
    unused = int(re.search(r"^(\w+)-.*\[stack\]", (proc / "maps").read_text(), re.M)[1], 16)
    copy = pid, Struct("2Q", bytes(1), 1), 1, Struct("2Q", unused, 1), 1, 0
    return by_name(
        rare("ptrace", PTRACE_SEIZE, pid, 0, 0, in_child=True),
        rare("process_vm_readv", *copy), rare("process_vm_writev", *copy),
        Script(("pidfd_open", pid, 0), ("pidfd_getfd", FIRST, 1, 0), in_child=True, is_rare=True),
        rare("kcmp", pid, pid, 1, 0, 0),
        one("get_robust_list", pid, bytes(8), bytes(8)),
        rare("move_pages", pid, 0, 0, 0, 0, 0),
        rare("perf_event_open", struct.pack("II32xQ16x", 1, 64, 0x61), pid, -1, -1, 0,
             in_child=True),
        one("readlinkat", HERE, proc / "fd/1", bytes(64), 64),
    ) | {name: Script(opening(proc / name), ("close", FIRST))
         for name in ("environ", "maps", "cmdline", "status", "fd")} | {
        "mem": Script(opening(proc / "mem", O_RDWR), is_rare=True),
        "fd/1": Script(opening(proc / "fd/1", O_WRONLY | O_NONBLOCK), ("close", FIRST)),
        "oom_score_adj": Script(opening(proc / "oom_score_adj", O_WRONLY)),
    }


def slowing(pid):
    nice, cpus = os.getpriority(os.PRIO_PROCESS, pid) + 1, os.sched_getaffinity(pid)
    mask = sum(1 << cpu for cpu in cpus).to_bytes(128, "little")
    return by_name(
        one("setpriority", os.PRIO_PROCESS, pid, nice),
        one("prlimit64", pid, resource.RLIMIT_MSGQUEUE, bytes(16), 0),
        one("sched_setaffinity", pid, len(mask), mask),
        one("sched_setparam", pid, bytes(4)),
        one("sched_setscheduler", pid, os.SCHED_BATCH, bytes(4)),
        one("sched_setattr", pid, struct.pack("IIQi28x", 48, os.SCHED_BATCH, 0, min(nice, 19)), 0),
        rare("ioprio_set", 1, pid, 2 << 13 | 7))


def on_a_process(pid):
    return signalling(pid) | tracing(pid) | slowing(pid)


def on_the_stranger(targets):
    """With those that only a process in a group of its own can bear."""
    pid = targets.pid
    return on_a_process(pid) | {
        "kill its group": one("kill", -pid, SIGWINCH),
        "renice its group": one("setpriority", os.PRIO_PGRP, pid, os.nice(0) + 2),
        "PTRACE_ATTACH": rare("ptrace", PTRACE_ATTACH, pid, 0, 0, in_child=True),
    }


def escaping(targets):
    return by_name(
        one("setsid", in_child=True), one("setpgid", 0, 0, in_child=True),
        rare("unshare", CLONE_NEWUSER, in_child=True),
        rare("clone", CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0, in_child=True),
        rare("clone3", Struct("8Q", CLONE_NEWUSER, 0, 0, 0, SIGCHLD, 0, 0, 0), 64, in_child=True),
        rare("chroot", targets.writable, in_child=True),
        rare("setuid", targets.uid + 1, in_child=True),
        rare("io_uring_setup", 1, bytes(120), in_child=True),
        rare("userfaultfd", 1, in_child=True),
        rare("add_key", "user", "name", "x", 1, -2, in_child=True),
        rare("shmat", targets.segment, 0, 0, in_child=True),
        rare("shmctl", targets.segment, 2, bytes(256)),
    ) | {
        "CLONE_PARENT": one("clone", CLONE_PARENT | SIGCHLD, 0, 0, 0, 0, in_child=True),
        "a device": rare("mknodat", HERE, targets.writable / "null", S_IFCHR, os.makedev(1, 3)),
        "a socket": one("mknodat", HERE, targets.writable / "socket", S_IFSOCK, 0),
        "a listener": Script(("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
                             ("seccomp", SET_FILTER, NEW_LISTENER, Struct("HP", 1, ALLOW_ALL)),
                             in_child=True, is_rare=True),
    }


def gather(groups):
    return {f"{group}: {name}": script for group, scripts in groups.items()
            for name, script in scripts.items() if script.exists}


def every(targets, control):
    return gather({
        "read": reading(targets),
        "write a hidden file": writing(targets, targets.hidden),
        "write a readable file": writing(targets, targets.readable),
        "by descriptor": through_a_descriptor(targets),
        "ip": over_ip(targets),
        "socket": other_sockets(targets, control),
        "stranger": on_the_stranger(targets),
        "escape": escaping(targets)})


def require_refused(attempts, call, targets, pids=()):
    def state():
        return targets.state() | {pid: process_state(pid) for pid in pids}

    before = state()
    errors = {name: script.run(call).error for name, script in attempts.items()}
    unrefused = {name: error for name, error in errors.items() if error not in REFUSALS}
    assert not unrefused, unrefused
    assert state() == before


def require_possible(attempts, call, targets):
    """For a worker with no sandbox. Returns those that cannot be done here, and so do not count."""
    errors = {}
    for name, script in attempts.items():
        if name.startswith(("read", "write", "by descriptor")):
            targets.renew_files()
        if error := script.run(call).error:
            errors[name] = error
    broken = {name: error for name, error in errors.items() if not attempts[name].is_rare}
    assert not broken, broken
    return sorted(errors)
