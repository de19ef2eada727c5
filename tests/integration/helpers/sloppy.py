"""tests/workers/sloppy, reached by each of the three ways that a call can travel."""

import base64
import contextlib
import json
import sys
from types import SimpleNamespace

import pytest

import ops
from nats import Network, needs_nats
from polling import wait_until
from supervisor import Supervisor

ROOM = 0x10000
KEYS = {
    "direct": {"request_bytes": ROOM},
    "relayed": {"view_bytes": 3 * ROOM, "request": f"{ROOM}:{ROOM},{2 * ROOM}:{ROOM}"},
    "nats": {"request_bytes": ROOM},
}

each_way = pytest.mark.parametrize(
    "way", ["direct", "relayed", pytest.param("nats", marks=needs_nats)], indirect=True)
each_local_way = pytest.mark.parametrize("way", ["direct", "relayed"], indirect=True)


class Way:
    """`run` starts the program, and each `call` comes from a caller of its own."""

    def __init__(self, name, stack):
        self.name, self.program = name, None
        if name == "nats":
            self.network = stack.enter_context(Network())
            self.network.server.start()
            self.supervisor = self.network.machine().start()
        else:
            self.supervisor = stack.enter_context(Supervisor()).start()

    def run(self, **keys):
        self.program = self.supervisor.run(worker="sloppy", **(KEYS[self.name] | keys))
        if self.name == "nats":
            self.supervisor.start_bridge(self.network.server.url, "test").await_said("taking calls")
        return self.program

    def call(self, body, arg=ops.SLOPPY_ECHO, timeout_ms=-1):
        if self.name != "nats":
            return self.program.new_client().call(body, arg, timeout_ms)
        timeout = [] if timeout_ms < 0 else ["--timeout", f"{timeout_ms}ms"]
        reply = json.loads(self.program.adm("call", "--nats", self.network.server.url, "--json",
                                            "--arg", arg, *timeout, input=body, code=None).stdout)
        data = (base64.b64decode(reply["output_base64"]) if "output_base64" in reply
                else reply.get("output", "").encode())
        return SimpleNamespace(status=reply["status"], started=reply.get("started"), data=data,
                               crash_id=reply.get("crash_id"))

    def view_word(self, offset):
        """Through the supervisor, since a sandboxed program's view is not in the shared mailbox."""
        return int.from_bytes(self.program.adm("peek", offset, 4).stdout, sys.byteorder)

    def time_out_a_running_call(self, body, arg):
        """A busy machine may let a call time out in the queue."""
        def entered():
            assert self.call(body, arg, timeout_ms=200).status == "timed_out"
            return self.view_word(ops.VIEW_ENTERED)

        wait_until(entered, "a task to start")


@contextlib.contextmanager
def open_way(name):
    with contextlib.ExitStack() as stack:
        yield Way(name, stack)
