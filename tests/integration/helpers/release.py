"""tests/workers/release, and the ways in which its calls can travel."""

import itertools

import pytest

from polling import wait_until
from processes import PipeReader
from sandboxes import needs_landlock
from supervisor import WINDOW

GOOD, ABORTS, FAILS, HANGS, BETTER = 0, 1, 2, 3, 4
ROOM = 0x10000
DIRECT = {"request_bytes": ROOM}
SHAPES = {
    "direct": DIRECT,
    "relayed": {"request": WINDOW},
    "sandboxed": DIRECT | {"sandbox": True, "preload": True},
    "fresh": DIRECT | {"sandbox": True, "max_tasks": 1},
}


def each_shape(*names):
    return pytest.mark.parametrize("shape", [
        pytest.param(SHAPES[name], id=name, marks=[needs_landlock] * ("sandbox" in SHAPES[name]))
        for name in names or SHAPES])


def add(supervisor, shape=DIRECT, **keys):
    return supervisor.add(worker="release", **(shape | keys))


def build_of(program):
    return int(program.call(b"").split()[0])


def order(program):
    path = program.folder / "order"
    return path.read_text().split() if path.exists() else []


def hold(program, name="held"):
    """Returns a new client, once a node is inside its call."""
    client = program.new_client().begin_call(b"hold " + name.encode())
    wait_until(lambda: name in order(program), "a node to take the call")
    return client


def let_go(program):
    (program.folder / "go").touch()


def events(supervisor):
    """Those so far, as "kind: message"."""
    reader = PipeReader(supervisor.begin_adm("events").stdout)
    supervisor.add("last").adm("load")
    lines = iter(lambda: reader.line().split(" ", 2)[1:], None)
    return [text for _, text in itertools.takewhile(lambda line: line[0] != "last", lines)]
