"""A Debian tree booted under systemd-nspawn, with no network, in a cgroup of its own."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from polling import PATIENCE_SECONDS, wait_until
from processes import children, proc_file

SOURCE = Path(__file__).resolve().parents[2]
CANNOT = 77

# nspawn sees our cgroup as the root of a v2 hierarchy, and an empty /run, so it needs no systemd
# on this machine and disturbs none. As a PID 1, it takes everything with it when it is killed.
ISOLATE = """echo $$ >"$0/cgroup.procs" &&
    exec setpriv --pdeathsig KILL unshare --cgroup --pid --mount-proc --kill-child sh -c '
        mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /sys/fs/cgroup &&
        mount -t cgroup2 cgroup2 /sys/fs/cgroup && exec "$@"' sh "$@" """
# Debian 12's nspawn predates Landlock in its list of system calls, unlike a real machine.
NSPAWN = ["systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--private-network",
          "--link-journal=no", "--console=read-only",
          "--system-call-filter=landlock_create_ruleset landlock_add_rule landlock_restrict_self"]


def own_cgroup():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [folder for _, folder, kind, *_ in mounts if kind == "cgroup2"]
    if not roots:
        pytest.skip("cgroup v2 is not mounted")
    return Path(roots[0] + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


@contextlib.contextmanager
def new_cgroup():
    try:
        cgroup = Path(tempfile.mkdtemp(prefix="meshvisor-test-", dir=own_cgroup()))
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        yield cgroup
    finally:
        wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(),
                   "the container's processes to go")
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)


@contextlib.contextmanager
def debian_tree(packages):
    # Not /tmp, which is often mounted nodev or is small.
    with tempfile.TemporaryDirectory(prefix="meshvisor-test-", dir="/var/tmp") as folder:
        tree = Path(folder) / "tree"
        made = subprocess.run([SOURCE / "tools/debian-tree", tree, *packages], text=True,
                              stdin=subprocess.DEVNULL, capture_output=True)
        if made.returncode == CANNOT:
            pytest.skip(made.stderr.strip())
        assert made.returncode == 0, made.stdout + made.stderr
        yield tree


def nspawn(cgroup, tree, *arguments):
    return ["sh", "-c", ISOLATE, cgroup, *NSPAWN, f"--directory={tree}", *arguments]


def require_nspawn(tree):
    """Tells a machine that allows no containers from a boot that fails."""
    with new_cgroup() as cgroup:
        trial = subprocess.run(nspawn(cgroup, tree, "true"), stdin=subprocess.DEVNULL, text=True,
                               capture_output=True, timeout=PATIENCE_SECONDS)
    if trial.returncode != 0:
        pytest.skip(f"systemd-nspawn does not work here: {trial.stderr.strip()}")


class Container:
    def __init__(self, tree, process):
        self.tree = tree
        self.init = wait_until(lambda: self._find_init(process), "systemd to start")
        wait_until(self._has_booted, "the boot to finish")

    @staticmethod
    def _find_init(process):
        assert process.poll() is None, "systemd-nspawn has exited"
        return next((pid for nspawn in children(process.pid) for pid in children(nspawn)
                     if proc_file(pid, "comm") == b"systemd\n"), None)

    def _has_booted(self):
        return self.run("systemctl is-system-running", code=None).stdout in ("running\n",
                                                                             "degraded\n")

    def as_user(self, user):
        """The command that runs another inside."""
        return ["nsenter", "--all", f"--target={self.init}", "setpriv", f"--reuid={user}",
                f"--regid={user}", "--init-groups", "--reset-env"]

    def run(self, script, user="root", code=0, input=""):
        """Runs shell text inside. Requires that exit code, unless it is None."""
        done = subprocess.run([*self.as_user(user), "sh", "-ec", script], input=input,
                              capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS)
        assert code in (None, done.returncode), f"{script}\n{done.stdout}{done.stderr}"
        return done

    def output(self, script, **options):
        return self.run(script, **options).stdout.strip()

    def write(self, path, text):
        self.run(f"install -D -m 644 /dev/null {path}; cat >{path}", input=text)


@contextlib.contextmanager
def booted(packages):
    """Skips the test on a machine that cannot do it."""
    if os.geteuid() != 0:
        pytest.skip("only root can boot a container")
    if not shutil.which("systemd-nspawn"):
        pytest.skip("systemd-nspawn is missing (tools/packages system)")
    with debian_tree(["systemd", *packages]) as tree:
        require_nspawn(tree)
        with new_cgroup() as cgroup:
            process = subprocess.Popen(nspawn(cgroup, tree, "--boot"), stdin=subprocess.DEVNULL)
            try:
                yield Container(tree, process)
            finally:
                process.kill()
                process.wait()
