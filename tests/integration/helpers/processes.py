"""What /proc says about processes, and pipes that cannot hang a test."""

import os
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest

from polling import PATIENCE_SECONDS, wait_until

SANITIZER_REPORT = re.compile(rb"ERROR: \w+Sanitizer|runtime error:")

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def unshare(*options):
    """The command that runs another in new namespaces. Skips the test where there is none."""
    command = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), *options]
    trial = subprocess.run(["env", *command, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"this user cannot make namespaces here: {trial.stderr.strip()}")
    return command


def proc_file(pid, name):
    """Empty if the process has gone, or is not ours to look at."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def proc_status(pid):
    lines = proc_file(pid, "status").decode(errors="replace").splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def all_pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def exists(pid):
    """True for a zombie too."""
    return os.path.exists(f"/proc/{pid}")


def is_alive(pid):
    return proc_status(pid).get("State", "X")[0] not in "XZ"


def children(parent):
    return {pid for pid in all_pids() if proc_status(pid).get("PPid") == str(parent)}


def environment(pid):
    """A list, so that a repeated name shows."""
    return proc_file(pid, "environ").decode(errors="replace").split("\0")[:-1]


def descriptors(pid):
    """{number: what it refers to}"""
    found = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        try:
            found[int(link.name)] = os.readlink(link)
        except FileNotFoundError:
            continue
    return found


def threads(pid):
    return [proc_status(f"{pid}/task/{tid}") for tid in os.listdir(f"/proc/{pid}/task")]


def pause(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: all(thread["State"][0] == "T" for thread in threads(pid)), "the pause")


def cpu_seconds(pid):
    fields = proc_file(pid, "stat").rpartition(b")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class PipeReader:
    def __init__(self, pipe):
        self.pipe = pipe
        self.unread = bytearray()

    def _fill(self):
        poller = select.poll()
        poller.register(self.pipe, select.POLLIN)
        assert poller.poll(PATIENCE_SECONDS * 1000), "nothing came"
        data = os.read(self.pipe.fileno(), 1 << 20)
        if not data:
            raise EOFError
        self.unread += data

    def read(self, count):
        while len(self.unread) < count:
            self._fill()
        data = bytes(self.unread[:count])
        del self.unread[:count]
        return data

    def line(self):
        while b"\n" not in self.unread:
            self._fill()
        return self.read(self.unread.index(b"\n") + 1)[:-1].decode()
