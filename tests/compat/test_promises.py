"""Each name of promises.txt still exists in the real programs."""

import contextlib
import fnmatch
import functools
import inspect
import json
import os
import re
import signal
import socket
from collections import defaultdict
from pathlib import Path

import pytest

import ops
import pipes
from nats import Network, needs_nats
from nats_client import RawClient
from polling import wait_until
from samples import JOBS
from supervisor import Supervisor, built

SOURCE = Path(__file__).resolve().parents[2]


def promised(section):
    text = Path(__file__).with_name("promises.txt").read_text()
    lines = text.partition(f"\n[{section}]\n")[2].partition("\n[")[0].splitlines()
    lines = [line for line in lines if line and not line.startswith("#")]
    assert lines
    return lines


@pytest.fixture
def unstarted():
    with Supervisor() as supervisor:
        yield supervisor


@pytest.mark.parametrize("kind", ["local", pytest.param("nats", marks=needs_nats)])
def test_command_lines(unstarted, kind):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"nats://127.0.0.1:{deaf.getsockname()[1]}"
        for line in promised("command lines"):
            if ("nats" in line) == (kind == "nats"):
                name, *args = line.replace("URL", url).split()
                result = unstarted.finish(unstarted.spawn([built(name), *args]), code=None)
                assert result.returncode in (0, 1, 4, 6), (line, result.stderr)


def test_manifests(unstarted):
    folders = []
    for number, line in enumerate(promised("manifests")):
        program = unstarted.add(f"test-{number}" if number else "test", script="")
        program.manifest.write_text('backends = ["native"]\nview_bytes = 4096\n' +
                                    line.replace("; ", "\n"))
        folders.append(program.folder)
    reports = unstarted.json("check", *folders, code=None)["programs"]
    assert [report["error"] for report in reports] == [None] * len(folders)


@pytest.fixture(scope="module")
def busy():
    """A supervisor with something to say in every field."""
    with Supervisor() as supervisor:
        supervisor.start("--rank", "0/2", "--cgroup", "none")
        program = supervisor.run(request_bytes=64, counters=["c"], fields=["f:u32:0"], nice=1,
                                 cpu=1, standby=True, warps=1, feeds=["test:msg"], **pipes.INBOX)
        program.revise(param=1).adm("upgrade")
        program.revise(env=["START_NEEDS=absent"]).adm("upgrade", code=5)
        supervisor.run("jobs", **JOBS)
        supervisor.run("member", peer="lockstep")
        supervisor.add("broken", nodes=0)
        supervisor.add("failing", script="exit 3", backoff_ms=600_000,
                       backoff_max_ms=600_000).adm("start", code=5)
        yield supervisor


def crash_that_does_not_come_again(supervisor):
    program = supervisor.run("killed")
    held = program.occupy(ops.OP_GATE, 1)
    os.kill(program.pid, signal.SIGKILL)
    number = held.reply().crash_id
    program.open_gate(1)
    return number


def outputs(supervisor):
    """Pairs of a command and one object that it printed."""
    def run(command, *args, **options):
        result = supervisor.adm(command, *args, "--json", code=None, **options)
        return [(command, json.loads(line)) for line in result.stdout.splitlines()]

    yield from run("task", "test", ops.OP_NEXT, 1) + run("task", "test", 9999, 0)
    yield from run("call", "test", input=b"text") + run("call", "test", input=b"\xff")
    yield from run("map", "test", input=b"text\n\xff\n" + b"x" * 70_000)
    yield from run("map", "test", "--files", "--out-dir", "out", input=b"control.lock")
    # The first has text for its output, and the second for its payload.
    for item in 0x6161616161616161, 0x9d9d9d9d9d9d9d9d, ops.JOB_CRASHES:
        yield from run("map", "jobs", "--range", f"{item}-{item}")
    yield from run("call", "test", "--arg", ops.REQ_CRASH) + run("task", "test", ops.OP_SEGV, 0)
    yield from run("crashes", "--id", supervisor.status()["test"]["last_crash"]["id"])
    killed = crash_that_does_not_come_again(supervisor)
    yield from run("crashes", "--id", killed) + run("crashes", "--id", killed, "--view")
    yield from run("replay", killed)
    yield from run("bench", "test", "--count", 2, "--warm-up", "1ms")
    yield from run("bench", "test", "--count", 2, "--warm-up", 0, "--op", ops.OP_NEXT)
    yield from run("check", "catalog/test", "catalog/broken") + run("peek", "test", 0, 4)
    wait_until(lambda: supervisor.status()["test"]["standby_pid"], "a standby")
    for command in "status", "catalog", "pipes", "crashes", "logs", "metrics":
        yield from run(command)
    yield from run("trace", "test") + run("stop", "member") + run("stop", "absent")
    events = supervisor.begin_adm("events", "--json")
    yield "events", json.loads(events.stdout.readline())


def add_types(types, path, value):
    types[path].add({dict: "object", list: "list", str: "string", int: "integer", float: "real",
                     bool: "boolean", type(None): "null"}[type(value)])
    if isinstance(value, dict):
        for key, item in value.items():
            add_types(types, f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            add_types(types, f"{path}[]", item)


def json_types(supervisor):
    types = defaultdict(set)
    for command, value in outputs(supervisor):
        add_types(types, f"{command} ", value)
    return types


def test_json_fields(busy):
    types = json_types(busy)
    for line in promised("json"):
        command, path, *allowed = line.split()
        assert set() < types[f"{command} {path}"] <= set(allowed), line


def metrics(supervisor):
    text = supervisor.adm("metrics").stdout.decode()
    kinds = dict(re.findall(r"^# TYPE (\w+) (\w+)", text, re.M))
    kinds |= {name + part: kind for name, kind in kinds.items() if kind == "histogram"
              for part in ("_bucket", "_sum", "_count")}
    return {" ".join([name, kinds[name], *re.findall(r'(\w+)="', labels)])
            for name, labels in re.findall(r"^(\w+)(\S*) ", text, re.M)}


def test_metrics(busy):
    assert set(promised("metrics")) - metrics(busy) == set()
    names = {line.split()[0] for line in promised("metrics")}
    assert names - set(busy.json("metrics")) == set()


def overhear(listener):
    """The subject and the names of the headers of the next message."""
    while (words := listener.lines.readline().decode().split())[0] not in ("MSG", "HMSG"):
        listener.socket.sendall(b"PONG\r\n")
    data = listener.lines.read(int(words[-1]) + 2)
    head = data[:int(words[-2])].decode() if words[0] == "HMSG" else ""
    return words[1], re.findall(r"^([\w-]+): ", head, re.M)


@needs_nats
def test_nats_subjects_and_headers():
    with Network() as network:
        url = network.server.start().url
        listener = network.enter_context(contextlib.closing(RawClient(network.server.port)))
        listener.socket.sendall(b"SUB > 2\r\nPING\r\n")
        while listener.lines.readline() != b"PONG\r\n":
            pass
        machine = network.machine().start("--rank", "0/2")
        machine.run(request_bytes=64, **JOBS)
        machine.run("member", peer="lockstep")
        machine.run("emits", worker=built("tests/workers/emitter"), request_bytes=64)
        machine.start_bridge(url, "test", "member", "emits")
        remote = "--nats", url, "--timeout", "1m"
        machine.adm("map", "test", "--range", "1-1", *remote)
        machine.adm("map", "test", "--arg", 1, *remote, input=b"line")
        wait_until(lambda: machine.adm("task", "test", ops.OP_SEGV, 1, *remote,
                                       code=None).returncode == 5, "the bridge to take calls")
        wait_until(lambda: machine.adm("call", "emits", *remote, input=b"1 1", code=None).stdout)
        heard = []
        for line in promised("nats"):
            wait_until(lambda: listen_for(listener, heard, *line.split()), line)


def listen_for(listener, heard, *promise):
    """The relay repeats itself, so there is always another message."""
    for _ in range(10):
        if was_heard(heard, *promise):
            return True
        heard.append(overhear(listener))
    return False


def was_heard(heard, pattern, *headers):
    matches = [names for subject, names in heard
               if fnmatch.fnmatchcase(re.sub("test|member|emits", "NAME", subject), pattern)]
    return matches and set(headers) <= set().union(*matches)


@pytest.mark.skipif(bool(os.environ.get("SANITIZERS")), reason="Python cannot load this build")
def test_python_names(monkeypatch):
    monkeypatch.syspath_prepend(built("python"))
    import meshvisor
    for name, *parameters in map(str.split, promised("python")):
        found = functools.reduce(getattr, name.split("."), meshvisor)
        if parameters:
            assert list(inspect.signature(found).parameters)[:len(parameters)] == parameters


def protobuf_numbers():
    text = "".join(path.read_text() for path in sorted(SOURCE.glob("proto/*.proto")))
    scope = []
    for statement, end in re.findall(r"([^{};]*)([{};])", re.sub("//.*", "", text)):
        words = statement.replace("=", " = ").split()
        if end == "{":
            scope.append(words[1])
        elif end == "}":
            scope.pop()
        elif scope and "=" in words:
            *kind, name, _, number = words
            yield " ".join([".".join([*scope, name]), number, *kind])


def test_protobuf_numbers():
    assert set(promised("protobuf")) - set(protobuf_numbers()) == set()
