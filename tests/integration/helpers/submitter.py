"""libmesh-client with many calls in flight, by way of tests/tools/submitter."""

import contextlib
from dataclasses import dataclass

import ops
from polling import PATIENCE_SECONDS, wait_until
from processes import PipeReader
from supervisor import built

MAX_CALLS = 256
PATIENCE_MS = PATIENCE_SECONDS * 1000


@dataclass
class Reply:
    status: str
    id: int
    result: int
    length: int
    intact: bool  # its bytes are what OP_REQ makes of the request
    started: bool
    message: str


class Submitter:
    def __init__(self, program):
        supervisor = program.supervisor
        with open(supervisor.stderr_path, "ab") as file:
            self.process = supervisor.spawn([built("tests/tools/submitter"), program.name],
                                            stderr=file)
        self._output = PipeReader(self.process.stdout)
        assert self.ask("in_flight") == 0

    def _send(self, *words):
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, *words):
        """For any command whose answer is a number."""
        self._send(*words)
        return int(self._output.line())

    def _ask_for_reply(self, *words):
        self._send(*words)
        if (line := self._output.line()) == "none":
            return None
        status, *numbers, message = line.split(" ", 6)
        number, result, length, intact, started = map(int, numbers)
        return Reply(status, number, result, length, bool(intact), bool(started), message)

    def submit_task(self, op, arg=0, timeout_ms=-1):
        return self.ask("submit_task", op, arg, timeout_ms)

    def submit_tasks(self, op, args):
        """All at once, since a round trip for each is slow on a busy machine."""
        for arg in args:
            self._send("submit_task", op, arg, -1)
        return [int(self._output.line()) for _ in args]

    def submit_call(self, length, arg=0, timeout_ms=-1, in_place=False):
        return self.ask("submit_in_place" if in_place else "submit_call", length, arg, timeout_ms)

    def next(self, wait_ms=-1):
        return self._ask_for_reply("next", wait_ms)

    def task(self, op, arg=0, timeout_ms=-1):
        return self._ask_for_reply("task", op, arg, timeout_ms)

    def call(self, length, **options):
        self.submit_call(length, **options)
        return self.next()

    def held(self):
        return self._ask_for_reply("held")

    def drain(self):
        """{id: reply} of all that are in flight."""
        replies = list(iter(self.next, None))
        by_id = {reply.id: reply for reply in replies}
        assert len(by_id) == len(replies), "a call was answered twice"
        return by_id

    def next_by_polling(self, fd):
        while not (reply := self.next(0)):
            assert self.ask("readable", fd, PATIENCE_MS) == 1
        return reply

    @contextlib.contextmanager
    def load(self, depth=8, length=0):
        """Tasks, or requests of a length, go on throughout the block. Each has to succeed."""
        self._send("load", depth, length)
        yield
        self._send()
        good, bad = map(int, self._output.line().split())
        assert good > 0 and bad == 0


def await_entered(program, count):
    view = program.slot.view
    wait_until(lambda: view[ops.VIEW_ENTERED] == count, f"{count} tasks to be entered")


def await_progress(program):
    done = program.status()["done"]
    wait_until(lambda: program.status()["done"] > done + 100, "more calls to be done")
