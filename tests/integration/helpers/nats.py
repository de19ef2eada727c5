"""A real NATS server on loopback, and supervisors that are bridged to it."""

import contextlib
import json
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

import processes
from nats_path import SERVER
from nats_relay import Relay
from polling import wait_until
from supervisor import Supervisor, built, die_with_parent

needs_nats = pytest.mark.skipif(not SERVER or not built("meshvisor-nats").exists(),
                                reason="this needs nats-server, and a build with libnats")


class Server:
    """It keeps its port and its streams through a restart."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, -1, None

    def start(self, *flags):
        self.process = subprocess.Popen(
            [SERVER, "--addr", "127.0.0.1", "--port", str(self.port), "--jetstream", "--store_dir",
             self.folder, "--ports_file_dir", self.folder, "--log", self.folder / "log", *flags],
            preexec_fn=die_with_parent)
        self.port = wait_until(self._listening_port, "nats-server to listen")
        return self

    def start_with(self, config, *flags):
        (self.folder / "config").write_text(config)
        return self.start("--config", self.folder / "config", *flags)

    def _listening_port(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            ports = json.loads((self.folder / f"nats-server_{self.process.pid}.ports").read_text())
            return int(ports["nats"][0].rpartition(":")[2])

    @property
    def url(self):
        return f"nats://127.0.0.1:{self.port}"

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Machine(Supervisor):
    """A supervisor with a meshvisor-nats beside it."""

    bridge = None

    def start_bridge(self, url, *exports, flags=(), **popen):
        command = [built("meshvisor-nats"), "--nats", url, *flags]
        for name in exports:
            command += ["--export", name]
        with open(self.stderr_path, "ab") as file:
            self.bridge = self.spawn(command, stdout=file, stderr=file, preexec_fn=die_with_parent,
                                     **popen)
        return self

    def await_said(self, words, times=1):
        wait_until(lambda: self.stderr.count(words) >= times, f"{words!r} on standard error")

    def stop_bridge(self, number=signal.SIGTERM):
        self.bridge.send_signal(number)
        wait_until(lambda: self.bridge.poll() is not None, "the bridge to exit")
        assert self.bridge.returncode == (-number if number == signal.SIGKILL else 0), self.stderr

    def crash(self):
        """As if the power went."""
        self.stop_bridge(signal.SIGKILL)
        pids = self.processes()
        self.stop(signal.SIGKILL)
        wait_until(lambda: not any(map(processes.is_alive, pids)), "the workers to go")


class Network(contextlib.ExitStack):
    """Leaving its `with` block ends the server and every machine."""

    def __enter__(self):
        self.server = Server(Path(self.enter_context(tempfile.TemporaryDirectory(prefix="mv-"))))
        self.callback(self.server.kill)
        return self

    def machine(self):
        return self.enter_context(Machine())

    def relay(self, **rates):
        return self.enter_context(contextlib.closing(Relay(self.server.port, **rates)))
