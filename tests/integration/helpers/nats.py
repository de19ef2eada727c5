"""A real NATS server on loopback, and supervisors that are bridged to it."""

import contextlib
import json
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

import processes
from nats_client import RawClient
from nats_path import SERVER
from nats_relay import Relay
from polling import wait_until
from supervisor import Supervisor, built, die_with_parent

needs_nats = pytest.mark.skipif(not SERVER or not built("meshvisor-nats").exists(),
                                reason="this needs nats-server, and a build with libnats")

ELECTION_GLANCE_SECONDS = 0.3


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

    def ask_jetstream(self, subject, **request):
        """None for an error, and for the silence of a cluster that is holding an election."""
        with contextlib.closing(RawClient(self.port)) as client, contextlib.suppress(TimeoutError):
            client.socket.settimeout(ELECTION_GLANCE_SECONDS)
            body = json.dumps(request).encode() if request else b""
            answer = json.loads(client.ask(body, f"$JS.API.{subject}").body or '{"error": 503}')
            return None if "error" in answer else answer

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Cluster(contextlib.ExitStack):
    """Servers, by name, that share one JetStream. Leaving its `with` block ends them."""

    def start(self, names="abc"):
        routes = {name: f"nats://127.0.0.1:{self._reserve_port()}" for name in names}
        self.servers = {}
        for name, route in routes.items():
            folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="mv-")))
            self.servers[name] = server = Server(folder)
            self.callback(server.kill)
            server.start("--name", name, "--cluster_name", "test", "--cluster", route,
                         "--routes", ",".join(routes.values()))
        self._await_every_server()
        return self

    def _await_every_server(self):
        """JetStream answers as soon as most have met, but can place replicas only on those."""
        first, count = next(iter(self.servers.values())), len(self.servers)
        wait_until(lambda: first.ask_jetstream("STREAM.CREATE.probe", name="probe",
                                               storage="memory", num_replicas=count), "a cluster")

    def _reserve_port(self):
        """Each must know the others' before any starts. Only a server can listen on it."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]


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
