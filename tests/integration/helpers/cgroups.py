"""Groups of the unified cgroup hierarchy, as paths."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

import processes
from polling import wait_until


def mount():
    for path in (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified")):
        if (path / "cgroup.controllers").exists():
            return path
    pytest.skip("cgroup v2 is not mounted")


def of(pid):
    return mount() / processes.proc_file(pid, "cgroup").decode().partition("0::/")[2].strip()


def below(group):
    """Every group under it, the deepest first. Those that go meanwhile are no error."""
    return [Path(folder) for folder, _, _ in os.walk(group, topdown=False)][:-1]


def enter(group, pid=0):
    (group / "cgroup.procs").write_text(str(pid))


@contextlib.contextmanager
def temporary():
    """A new group, two levels under the test's own, so that it has no controller anywhere."""
    try:
        outer = Path(tempfile.mkdtemp(prefix="mv-test-", dir=of(os.getpid())))
    except OSError as error:
        pytest.skip(f"this user cannot make a cgroup here: {error}")
    try:
        if not (outer / "cgroup.kill").exists():
            pytest.skip("this kernel has no cgroup.kill")
        (outer / "given").mkdir()
        yield outer / "given"
    finally:
        if (outer / "cgroup.kill").exists():
            (outer / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (outer / "cgroup.events").read_text(), "it to empty")
        for group in (*below(outer), outer):
            group.rmdir()
