"""libmesh-client, by way of tests/tools/caller."""

from dataclasses import dataclass

from processes import PipeReader


@dataclass
class Reply:
    status: str  # as mesh_status_name spells it
    result: int
    signal: int
    crash_id: int
    started: bool
    request_limit: int
    message: str
    data: bytes


class Client:
    """One mesh_client. A begin_ method returns the client, whose reply() then waits."""

    def __init__(self, process):
        self.process = process
        self._output = PipeReader(process.stdout)
        self.opened = self.reply()

    def _send(self, line, body=b""):
        self.process.stdin.write(line.encode() + b"\n" + body)
        self.process.stdin.flush()
        return self

    def begin_task(self, op, arg=0, timeout_ms=-1):
        return self._send(f"task {op} {arg} {timeout_ms}")

    def begin_call(self, body, arg=0, timeout_ms=-1):
        return self._send(f"call {len(body)} {arg} {timeout_ms}", body)

    def reply(self):
        status, *numbers = self._output.line().split()
        result, signal, crash_id, started, limit, message_len, data_len = map(int, numbers)
        return Reply(status, result, signal, crash_id, bool(started), limit,
                     self._output.read(message_len).decode(), self._output.read(data_len))

    def task(self, op, arg=0, timeout_ms=-1):
        return self.begin_task(op, arg, timeout_ms).reply()

    def call(self, body, arg=0, timeout_ms=-1):
        return self.begin_call(body, arg, timeout_ms).reply()

    def call_with_last_reply(self):
        return self._send("echo 0 0 -1").reply()

    def close(self):
        self.process.stdin.close()
        assert self.process.wait() == 0
