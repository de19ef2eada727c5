"""Runs an operation over and over in one supervisor, and fails another of its calls each time."""

import collections
import errno
import os
import re
import time
from typing import NamedTuple

import cgroups
import processes
import wire
from hooked import HookedSupervisor
from interceptor import Interceptor
from polling import wait_until

# Every system call is failed but these. Linux fails them only for wrong arguments.
SPARED = """
    futex epoll_wait epoll_pwait nanosleep clock_nanosleep restart_syscall wait4 waitid
    getpid getppid gettid geteuid getsockopt clock_gettime timerfd_settime
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack set_robust_list rseq
    kill shutdown munmap exit exit_group
""".split()
# These give up the descriptor even when they report an error, which a filter cannot imitate.
SPARED += ["close", "close_range"]

# Any call may lack memory. These may also meet a bad disk.
ON_DISK = set("""
    openat read pread64 write sendfile fsync getdents64 newfstatat statx statfs access faccessat
    mkdir mkdirat rmdir link linkat unlink unlinkat rename renameat renameat2 chdir execve
""".split())
CAUSES = {errno.ENOMEM: re.compile("out of memory|no memory|Cannot allocate memory"),
          errno.EIO: re.compile("Input/output error")}
SHORTAGE_SECONDS = 0.05

# The call by which tests/faults/hooks.c asks for memory, and what its second argument means.
ASKING, ALLOCATIONS = "getsid", ("allocation", "libev allocation")


class Series(NamedTuple):
    """Each is counted apart, so that no call escapes when threads run in another order."""
    thread: str
    name: str
    code: int
    lasts: bool = False  # whether all allocations fail from then on, for SHORTAGE_SECONDS


def series_of(thread, name):
    yield Series(thread, name, errno.ENOMEM)
    if name in ON_DISK:
        yield Series(thread, name, errno.EIO)
    if name in ALLOCATIONS:
        yield Series(thread, name, errno.ENOMEM, lasts=True)


def shortage():
    end = time.monotonic() + SHORTAGE_SECONDS
    return lambda call: -errno.ENOMEM if call.name == ASKING and time.monotonic() < end else None


class Sweep:
    """Has a supervisor, and a program in it for `operation` to work on."""

    def __init__(self, supervisor: HookedSupervisor, operation, group=None):
        self.supervisor, self.operation, self.group = supervisor, operation, group
        self.interceptor = Interceptor(sparing=SPARED)

        def prepare():
            if group:
                cgroups.enter(group)
            self.interceptor.install()

        supervisor.start("--crash-mb", "1", "--cgroup", group or "none", prepare=prepare)
        self._threads = {int(tid): f"lane {i}" if i else "loop"
                         for i, tid in enumerate(os.listdir(f"/proc/{supervisor.pid}/task"))}
        self._libc = [range(int(start, 16), int(end, 16)) for start, end in re.findall(
            r"(\w+)-(\w+) r-x.*/libc[.-]", processes.proc_file(supervisor.pid, "maps").decode())]
        self._connection = self._chosen = self._cause = None
        self.counts = collections.Counter()
        self.fails_workers = False
        operation.set_up(self)

    def ask(self, command, **fields):
        """Returns the reply. It connects anew at each attempt, so that this gets failed too."""
        if not self._connection:
            self._connection = wire.Connection(self.supervisor.socket)
        try:
            self._connection.send(command, name="test", **fields)
        except BrokenPipeError:
            pass  # the reason is there to be read
        reply = self._connection.receive()
        assert reply, "the supervisor hung up, and did not say why"
        if reply.id == 0:
            self._hang_up()
        return reply

    def require(self, command, **fields):
        reply = self.ask(command, **fields)
        assert reply.status == "ok" and not reply.message, reply
        return reply.result

    def succeeded(self, reply, status="ok"):
        """Requires any complaint to be about the call that was failed."""
        if reply.status != status or (status == "ok" and reply.message):
            assert self._cause and self._cause.search(reply.message), reply
        return reply.status == status

    def _hang_up(self):
        if self._connection:
            self._connection.close()
        self._connection = None

    def _name_of(self, call):
        """None if it is not to be failed."""
        if os.environ.get("SANITIZERS") and not any(call.address in code for code in self._libc):
            return None  # the sanitizer's own, which it cannot do without
        if call.name == ASKING:
            return ALLOCATIONS[call.args[1]]
        if call.name not in ("read", "write"):
            return call.name
        if call.args[0] == self.supervisor.hooks_fd and call.thread == self.supervisor.pid:
            return None
        file = call.file(call.args[0])
        if file.startswith("pipe:"):  # a read only copies what is there
            return "write to a pipe" if call.name == "write" else None
        return None if file.startswith("anon_inode:") else call.name  # a counter, or signals

    def _name_newcomer(self, thread):
        if os.path.exists(f"/proc/{self.supervisor.pid}/task/{thread}"):
            return "lane that starts late"
        # The worker of a `command` has the supervisor's executable.
        return "worker" if b"\0--command\0" in processes.proc_file(thread, "cmdline") else "child"

    def _decide(self, call):
        if not (name := self._name_of(call)):
            return None
        thread = self._threads.get(call.thread) or self._name_newcomer(call.thread)
        if thread == "worker" and not self.fails_workers:
            return None
        for series in series_of(thread, name):
            self.counts[series] += 1
            if (series, self.counts[series]) == self._chosen:
                self._cause = CAUSES[series.code]
                self.interceptor.decide = shortage() if series.lasts else None
                return -series.code
        return None

    def _count_processes(self):
        """Zombies included."""
        groups = {thread: processes.proc_status(thread).get("Tgid")
                  for thread in self.interceptor.threads - self._threads.keys()}
        self.interceptor.threads -= {thread for thread, group in groups.items() if not group}
        return len(set(groups.values()) - {None})

    def holdings(self):
        """None while the supervisor is at work."""
        self._hang_up()
        if not (census := self.supervisor.order()):
            return None
        state, pid = self.supervisor.state, self.supervisor.pid
        descriptors = sorted(re.sub(r"\d+", "", target.replace(str(self.supervisor.folder), ""))
                             for target in processes.descriptors(pid).values())
        strays = len(os.listdir(state / "crashes")) - census["archived"]
        found = {"descriptors": descriptors, "processes": self._count_processes(),
                 "images": len(os.listdir(state / "images")),
                 "files of the state": sorted(os.listdir(state)),
                 "homes": sum(len(folders) for _, folders, _ in os.walk(state / "sandbox-homes")),
                 "strays among the crashes": strays,
                 "cgroups": len(cgroups.below(self.group)) if self.group else 0}
        if census != self.supervisor.order():
            return None
        del census["archived"], census["rebuilds"]
        return census | found

    def holdings_at_rest(self):
        """Twice the same, since a tick's job may come and go during one look."""
        return wait_until(lambda: (found := self.holdings()) == self.holdings() and found,
                          "the supervisor to rest")

    def require_holdings(self, wanted):
        found = None

        def match():
            nonlocal found
            return (found := self.holdings()) == wanted

        try:
            wait_until(match)
        except AssertionError:
            assert found, "the supervisor never came to rest"
            differences = {key: (wanted[key], found[key]) for key in wanted
                           if wanted[key] != found[key]}
            raise AssertionError(f"what it held before and after: {differences}") from None

    def run(self, chosen=None):
        """Fails that (series, number), and returns whether the operation came to it."""
        self.operation.prepare(self)
        self._hang_up()
        self._chosen, self._cause = chosen, None
        self.counts.clear()
        before = wait_until(lambda: self.supervisor.order(asks=True), "the supervisor to rest")
        self.interceptor.decide = self._decide
        done = self.operation.attempt(self)
        self._hang_up()
        wait_until(lambda: self.supervisor.order(asks=True), "the supervisor to finish")
        self.interceptor.release()
        self.supervisor.order()
        struck, self._cause = self._cause is not None, None
        if struck and chosen[0].name == "epoll_ctl":  # or the next run's fault might hit this
            wait_until(lambda: (self.supervisor.order() or before)["rebuilds"] > before["rebuilds"],
                       "the epoll set to be rebuilt")

        if not done:
            self.operation.require_undone(self)
            assert self.operation.attempt(self)
        self.operation.require_done(self)
        return struck
