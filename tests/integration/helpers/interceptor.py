"""Puts a test between a supervisor and the kernel, to fail, delay or die at a system call.

A seccomp filter hands calls to a thread of the test. So it sees those of every thread, those made
inside libraries, and those of a child before its exec. Workers inherit the filter, but their calls
always go on.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import re
import select
import shlex
import signal
import socket
import struct
import subprocess
import threading

import pytest

# From linux/seccomp.h, linux/filter.h and linux/prctl.h.
SET_MODE_FILTER, NEW_LISTENER, PR_SET_NO_NEW_PRIVS = 1, 8, 38
ALLOW, NOTIFY, CONTINUE = 0x7FFF0000, 0x7FC00000, 1
RECEIVE, SEND, SET_FLAGS, SYNC_WAKE_UP = 0xC0502100, 0xC0182101, 0x40082104, 1
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
NUMBER_OFFSET, THIRD_ARGUMENT_OFFSET = 0, 32
NOTICE, RESPONSE = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")

# The calls that change files: what each does, and which argument is the file.
CHANGES = {
    "write": ("write", 0), "sendfile": ("write", 0), "fsync": ("fsync", 0), "openat": ("open", 1),
    "mkdir": ("mkdir", 0), "mkdirat": ("mkdir", 1), "link": ("link", 1), "linkat": ("link", 3),
    "rename": ("rename", 0), "renameat": ("rename", 1), "renameat2": ("rename", 1),
    "unlink": ("unlink", 0), "unlinkat": ("unlink", 1),
}
HOLD = object()

_libc = ctypes.CDLL(None, use_errno=True)


@functools.cache
def call_numbers():
    macros = subprocess.run([*shlex.split(os.environ.get("CC", "cc")), "-E", "-dM", "-"], text=True,
                            input="#include <sys/syscall.h>", capture_output=True, check=True)
    return {name: int(number)
            for name, number in re.findall(r"#define __NR(?:3264)?_(\w+) (\d+)", macros.stdout)}


def _program(names, listed, others):
    """sendmsg without flags always passes, since that is how the listener gets to the test."""
    numbers = call_numbers()
    steps = [(LOAD, 0, 0, NUMBER_OFFSET), (JUMP_IF_EQUAL, 0, 3, numbers["sendmsg"]),
             (LOAD, 0, 0, THIRD_ARGUMENT_OFFSET), (JUMP_IF_EQUAL, 0, 1, 0), (RETURN, 0, 0, ALLOW),
             (LOAD, 0, 0, NUMBER_OFFSET)]
    for name in numbers.keys() & names:
        steps += [(JUMP_IF_EQUAL, 0, 1, numbers[name]), (RETURN, 0, 0, listed)]
    return b"".join(struct.pack("=HBBI", *step) for step in (*steps, (RETURN, 0, 0, others)))


def _install(program):
    """Returns the listener."""
    code = ctypes.create_string_buffer(program)
    _libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    listener = _libc.syscall(call_numbers()["seccomp"], SET_MODE_FILTER, NEW_LISTENER,
                             struct.pack("HP", len(program) // 8, ctypes.addressof(code)))
    if listener < 0:
        raise OSError(ctypes.get_errno(), "seccomp")
    return listener


@functools.cache
def _is_available():
    program = _program([], ALLOW, ALLOW)
    try:
        return subprocess.run(["true"], preexec_fn=lambda: _install(program)).returncode == 0
    except subprocess.SubprocessError:
        return False


class Call:
    """A system call that is waiting for its answer."""

    def __init__(self, name, thread, address, args):
        self.name, self.thread, self.address, self.args = name, thread, address, args

    def read(self, address, count):
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), count, address)

    def file(self, fd):
        return os.readlink(f"/proc/{self.thread}/fd/{fd}")

    @property
    def change(self):
        """One of the words in CHANGES, or None."""
        if self.name == "openat" and not self.args[2] & os.O_CREAT:
            return None
        return CHANGES[self.name][0] if self.name in CHANGES else None

    @functools.cached_property
    def path(self):
        """Of the file that it changes."""
        kind, index = CHANGES[self.name]
        if kind in ("write", "fsync"):
            return self.file(self.args[index])
        return os.fsdecode(self.read(self.args[index], 4096).partition(b"\0")[0])

    def write(self, share=1.0):
        """Appends that much of a write's bytes in its stead, and returns them."""
        if self.name == "write":
            data = self.read(self.args[1], self.args[2])
        else:
            with open(self.file(self.args[1]), "rb") as source:
                data = source.read(self.args[3])
        data = data[:int(share * len(data))]
        with open(f"/proc/{self.thread}/fd/{self.args[0]}", "ab") as file:
            file.write(data)
        return data


class Interceptor:
    """Give `install` to Supervisor.start as `prepare`. It lasts until the last worker has gone.

    It takes the calls in CHANGES, or else all but those in `sparing`. Each goes to `decide`, which
    may be replaced at any time. That returns None to let the call go on, HOLD to keep it waiting
    until `release`, or else its result: an error is a negative errno.
    """

    def __init__(self, decide=None, sparing=None):
        if not _is_available():
            pytest.skip("seccomp cannot hand system calls to another process here")
        self.decide = decide
        self.threads = set()  # that have made a call, workers' included
        self.held = []
        self._names = {number: name for name, number in call_numbers().items()}
        self._program = (_program(CHANGES, NOTIFY, ALLOW) if sparing is None
                         else _program(sparing, ALLOW, NOTIFY))
        self._ours, self._theirs = socket.socketpair()
        self._executable = self._listener = None
        self._deciding = threading.Lock()
        threading.Thread(target=self._serve, daemon=True).start()

    def install(self):
        socket.send_fds(self._theirs, [str(os.getpid()).encode()], [_install(self._program)])

    def strike(self, how):
        """For `decide` to return: "fail" is a full disk, and "kill" a SIGKILL at this very call."""
        if how == "kill":
            self.decide = None
            os.kill(self.pid, signal.SIGKILL)
        return -errno.ENOSPC

    def release(self):
        """Lets every call go on, from those that are held onwards."""
        with self._deciding:
            self.decide = None
            while self.held:
                self._respond(self.held.pop(), None)

    def _serve(self):
        with self._ours, self._theirs:
            pid, (self._listener,), _, _ = socket.recv_fds(self._ours, 16, 1)
        self.pid = int(pid)
        with contextlib.suppress(OSError):  # it saves time, from Linux 6.6 on
            fcntl.ioctl(self._listener, SET_FLAGS, SYNC_WAKE_UP)
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        try:
            while not poller.poll()[0][1] & select.POLLHUP:
                with self._deciding:
                    self._take_one()
        finally:
            os.close(self._listener)

    def _take_one(self):
        try:
            notice = fcntl.ioctl(self._listener, RECEIVE, bytes(NOTICE.size))
        except FileNotFoundError:  # its thread has been killed
            return
        ticket, thread, _, number, _, address, *args = NOTICE.unpack(notice)
        self.threads.add(thread)
        result = None
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # likewise
            if (decide := self.decide) and self._is_the_supervisors(thread):
                result = decide(Call(self._names[number], thread, address, args))
        if result is HOLD:
            self.held.append(ticket)
        else:
            self._respond(ticket, result)

    def _is_the_supervisors(self, thread):
        if not self._executable:
            executable = os.readlink(f"/proc/{self.pid}/exe")
            if executable == os.readlink("/proc/self/exe"):  # it is yet to exec
                return False
            self._executable = executable
        return os.readlink(f"/proc/{thread}/exe") == self._executable

    def _respond(self, ticket, result):
        fields = (0, 0, CONTINUE) if result is None else (max(result, 0), min(result, 0), 0)
        with contextlib.suppress(FileNotFoundError):
            fcntl.ioctl(self._listener, SEND, RESPONSE.pack(ticket, *fields))
