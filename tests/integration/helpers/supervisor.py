"""A real meshvisord in a private folder, and the programs of its catalog."""

import contextlib
import ctypes
import json
import mmap
import os
import platform
import shutil
import signal
import subprocess
import tempfile
import time
from functools import cached_property
from pathlib import Path
from subprocess import DEVNULL, PIPE

import ops
import processes
import wire
from client import Client
from plain_host import MAILBOX_BYTES, Region, Slot, worker_path
from polling import PATIENCE_SECONDS, wait_until

TARGET = f"{platform.machine()}-unknown-linux-gnu"
H_LOAD_WIN = 0x48
PR_SET_PDEATHSIG = 1

# A `request` key for the default view, and the limit that it gives.
WINDOW, WINDOW_BYTES = "0x400:0x400,0x800:0x400", 0x400
# As backoff_ms and the like: longer than any test waits.
FOREVER_MS = 600_000
# With these keys, a replacement that comes at all came without a delay.
ENDLESS_BACKOFF = {"backoff_ms": FOREVER_MS, "backoff_max_ms": FOREVER_MS}

_prctl = ctypes.CDLL(None).prctl


def die_with_parent():
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def built(path):
    return Path(os.environ["BUILD_DIR"]).resolve() / path


def short_folder():
    """A socket's path holds 107 bytes, which rules out pytest's own folders."""
    usual = tempfile.gettempdir()
    return Path(tempfile.mkdtemp(prefix="mv-", dir=usual if len(usual) < 50 else "/tmp")).resolve()


def manifest_text(keys):
    """JSON spells these values as TOML does. A key whose value is None is left out."""
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()
                   if value is not None)


class Program:
    """A folder of the catalog, which is also its worker's current folder."""

    def __init__(self, supervisor, name, folder):
        self.supervisor = supervisor
        self.name = name
        self.folder = folder
        self.manifest = folder / "program.toml"
        self.executable = folder / TARGET / name
        self.keys = {}

    def adm(self, command, *args, **options):
        return self.supervisor.adm(command, self.name, *args, **options)

    def begin_adm(self, command, *args):
        return self.supervisor.begin_adm(command, self.name, *args)

    def revise(self, **keys):
        """Rewrites its manifest, with these keys changed. None takes one out."""
        self.keys |= keys
        self.manifest.write_text(manifest_text(self.keys))
        return self

    def rebuild(self):
        """Changes its executable's bytes, and not what it does."""
        with open(self.executable, "ab") as file:
            file.write(b"\n")
        return self

    def start(self):
        self.supervisor.routine("start", self.name)
        return self

    def begin_start(self):
        """Starts it without waiting for it to run. Returns the meshadm that does wait."""
        self.adm("load")
        waiting = self.begin_adm("start")
        wait_until(lambda: self.status()["wanted"] == "running", "the start to arrive")
        return waiting

    def status(self):
        return self.supervisor.status()[self.name]

    def wait_for(self, **wanted):
        """Waits until these fields of its status have these values, and returns that status."""
        seen = {}

        def matches():
            seen.update(self.status())
            return all(seen[key] == value for key, value in wanted.items())

        try:
            wait_until(matches, wanted)
        except AssertionError as error:
            raise AssertionError(f"{error}; the last status was {seen}") from None
        return seen

    @property
    def pid(self):
        (pid,) = self.status()["pids"]
        return pid

    @property
    def slot(self):
        """Its words in the mailbox: .entry, .extension, .control and .view."""
        return Slot(self.supervisor.mailbox, self.status()["slot"])

    @cached_property
    def client(self):
        return self.new_client()

    def new_client(self):
        client = self.supervisor.client(self.name)
        assert client.opened.status == "ok", client.opened
        return client

    def task(self, op, arg=0):
        """The result of a task that has to succeed."""
        reply = self.client.task(op, arg)
        assert reply.status == "ok", reply
        return reply.result

    def call(self, body, arg=0):
        """The response to a request that has to succeed."""
        reply = self.client.call(body, arg)
        assert reply.status == "ok", reply
        return reply.data

    def occupy(self, op=ops.OP_HANG, arg=0):
        """Returns a new client, once a node is inside its OP_HANG, OP_GATE or gated OP_REQ."""
        view, client = self.slot.view, self.new_client()
        before = view[ops.VIEW_ENTERED]
        if op == ops.OP_REQ:
            client.begin_call(b"held", arg)
        else:
            client.begin_task(op, arg)
        wait_until(lambda: view[ops.VIEW_ENTERED] > before, "a node to take the task")
        return client

    def open_gate(self, number):
        (self.folder / f"gate-{number}").touch()

    def log(self):
        """The text of each line that `meshadm logs` has."""
        lines = self.supervisor.routine("logs", self.name, "--json").stdout.splitlines()
        return [json.loads(line)["text"] for line in lines]

    def wait_for_log(self, text):
        wait_until(lambda: any(text in line for line in self.log()), f"{text!r} in the log")


class Supervisor:
    """Leaving its `with` block stops it, requires that to be clean, and removes everything."""

    def __init__(self):
        self.folder = short_folder()
        self.catalog, self.state = self.folder / "catalog", self.folder / "state"
        self.socket, self.stderr_path = self.folder / "control", self.folder / "stderr"
        self.catalog.mkdir()
        self.stderr_path.touch()
        # Even a command that ignored its flags would find nothing outside our folder.
        private = ("HOME", "XDG_RUNTIME_DIR", "XDG_DATA_HOME", "XDG_STATE_HOME")
        self.env = {**os.environ, **dict.fromkeys(private, str(self.folder)), "LC_ALL": "C",
                    "MESHVISOR_SOCKET": str(self.socket)}
        self.env.pop("LD_PRELOAD", None)  # Python's ASan would clash with the one clang links in
        self.watches = False  # most tests change the catalog, and choose when that takes effect
        self.process = self.pid = self._mailbox = None
        self._helpers, self._connections = [], []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.ExitStack() as steps:  # which runs them all, last first, whatever fails
            steps.callback(shutil.rmtree, self.folder)
            steps.callback(self._require_no_sanitizer_report)
            steps.callback(self._end_helpers)
            steps.callback(self._require_no_process)
            if self.process:
                self.stop()

    def command(self, *flags):
        """Later flags win, and another --catalog adds to ours."""
        return [built("meshvisord"), "--catalog", self.catalog, "--state", self.state,
                "--socket", self.socket, *([] if self.watches else ["--no-watch"]), *flags]

    def start(self, *flags, env=None, wrapper=(), prepare=None, stderr=None, **popen):
        """Returns once it answers. `prepare` runs between fork and exec."""
        def before_exec():
            die_with_parent()
            if prepare:
                prepare()

        assert not self.process
        with open(self.stderr_path, "ab") as file:
            self.process = subprocess.Popen(
                [*wrapper, *self.command(*flags)], stdin=DEVNULL, stdout=file,
                stderr=file if stderr is None else stderr, cwd=self.folder, preexec_fn=before_exec,
                env={**self.env, "TEST_SUPERVISOR": str(self.folder), **(env or {})}, **popen)
        self.pid, self._mailbox = self.process.pid, None
        wait_until(self._answers, "the supervisor to answer")
        return self

    def _answers(self):
        assert self.process.poll() is None, self.stderr
        return self.socket.exists() and self.routine("status", code=None).returncode == 0

    def stop(self, number=signal.SIGTERM):
        """Requires exit status 0, or death if the signal is SIGKILL."""
        if self.process.poll() is None:
            # A failed test may have left it paused. At an exit, SIGCONT can hang LeakSanitizer.
            if processes.proc_status(self.pid).get("State", "").startswith("T"):
                os.kill(self.pid, signal.SIGCONT)
            os.kill(self.pid, number)
        self.wait(-signal.SIGKILL if number == signal.SIGKILL else 0)

    def wait(self, code=0):
        process, self.process = self.process, None
        try:
            wait_until(lambda: process.poll() is not None, "the supervisor to exit")
        finally:
            process.kill()
            process.wait()
        assert process.returncode == code, self.stderr

    @property
    def stderr(self):
        return self.stderr_path.read_text(errors="replace")

    def processes(self):
        """The daemon and all its living descendants, even orphans, known by their environment."""
        mark, home = f"TEST_SUPERVISOR={self.folder}", f"HOME={self.state}/sandbox-homes/"
        return {pid for pid in processes.all_pids() for each in processes.environment(pid)
                if each == mark or each.startswith(home)}

    def _require_no_process(self):
        left = {pid: processes.proc_file(pid, "cmdline") for pid in self.processes()}
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert not left, "processes were left behind"

    def _end_helpers(self):
        for connection in self._connections:
            connection.close()
        for process in self._helpers:
            process.kill()
            with contextlib.suppress(BrokenPipeError), process:
                pass  # leaving the block closes its pipes and reaps it

    def _require_no_sanitizer_report(self):
        for path in (self.stderr_path, *self.state.glob("logs/*")):
            text = path.read_bytes() if path.is_file() else b""
            found = processes.SANITIZER_REPORT.search(text)
            assert not found, text[found.start():][:4000].decode(errors="replace")

    def add(self, name="test", worker="probe", script=None, folder=None, **keys):
        """`worker` is "plain", "probe" or a path; `script` is shell text to run in its place."""
        program = Program(self, name, self.catalog / (folder or name))
        program.executable.parent.mkdir(parents=True, exist_ok=True)
        if script is None:
            shutil.copy(worker_path(worker), program.executable)
        else:
            program.executable.write_text(f"#!/bin/sh\n{script}\n")
            program.executable.chmod(0o755)
        defaults = {"name": name, "backends": ["native"], "view_bytes": ops.VIEW_BYTES}
        return program.revise(**(defaults | keys))

    def run(self, *args, **keys):
        """Adds a program, and starts it."""
        return self.add(*args, **keys).start()

    def spawn(self, command, **popen):
        """A process that will not outlive the test."""
        options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "env": self.env,
                   "cwd": self.folder}
        self._helpers.append(subprocess.Popen(list(map(str, command)), **(options | popen)))
        return self._helpers[-1]

    def begin_adm(self, *args, **popen):
        return self.spawn([built("meshadm"), *args], **popen)

    def finish(self, process, code=0, input=b""):
        """Requires that exit code, unless it is None. stdout stays bytes, and stderr is text."""
        stdout, stderr = process.communicate(input, PATIENCE_SECONDS)
        assert not processes.SANITIZER_REPORT.search(stderr), stderr.decode()
        assert code in (None, process.returncode), (process.args, process.returncode, stderr)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout,
                                           stderr.decode())

    def adm(self, *args, code=0, input=b"", **popen):
        return self.finish(self.begin_adm(*args, **popen), code, input)

    def routine(self, *args, **options):
        """`adm` for what every test repeats. It saves the search for leaks at the exit."""
        lenient = self.env.get("ASAN_OPTIONS", "") + ":detect_leaks=0"
        return self.adm(*args, env=self.env | {"ASAN_OPTIONS": lenient}, **options)

    def json(self, *args, **options):
        return json.loads(self.adm(*args, "--json", **options).stdout)

    def status(self):
        """{name: status} of the loaded programs."""
        programs = json.loads(self.routine("status", "--json").stdout)["programs"]
        return {program["name"]: program for program in programs}

    def client(self, name, *socket, **popen):
        """Its `opened` says how mesh_client_open went."""
        with open(self.stderr_path, "ab") as file:
            return Client(self.spawn([built("tests/tools/caller"), name, *socket], stderr=file,
                                     **popen))

    def connect(self):
        self._connections.append(wire.Connection(self.socket))
        return self._connections[-1]

    @property
    def mailbox_path(self):
        (fd,) = (fd for fd, target in processes.descriptors(self.pid).items()
                 if "meshvisor-mailbox" in target)
        return f"/proc/{self.pid}/fd/{fd}"

    @property
    def mailbox(self):
        if not self._mailbox:
            with open(self.mailbox_path, "r+b") as file:
                self._mailbox = Region(mmap.mmap(file.fileno(), MAILBOX_BYTES), 0)
        return self._mailbox

    def wait_ticks(self, count=1):
        """For showing that something does not happen: waits for the once-a-second housekeeping."""
        first = self.mailbox[H_LOAD_WIN]
        wait_until(lambda: self.mailbox[H_LOAD_WIN] >= first + count, "H_LOAD_WIN to rise")

    def require_rest(self):
        """Fails on a busy loop. A busy machine cannot add to a process's CPU time."""
        def rested():
            used, end = processes.cpu_seconds(self.pid), time.monotonic() + 0.3
            wait_until(lambda: time.monotonic() > end, "the sample")
            return processes.cpu_seconds(self.pid) - used < 0.025

        wait_until(rested, "the supervisor to rest", timeout=10)
