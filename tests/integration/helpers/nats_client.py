"""A NATS client over a bare socket, written from the protocol and sharing nothing with ours."""

import json
import socket
from collections import namedtuple

from polling import PATIENCE_SECONDS


class Answer(namedtuple("Answer", "number headers body")):
    reply_to = None  # unless it is a request itself


class RawClient:
    def __init__(self, port, headers=True):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.lines, self.sent = self.socket.makefile("rb"), 0
        assert self.lines.readline().startswith(b"INFO ")
        options = json.dumps({"verbose": False, "headers": headers, "no_responders": headers})
        self.socket.sendall(f"CONNECT {options}\r\nSUB answers.{id(self)}.* 1\r\n".encode())

    def close(self):
        self.lines.close()
        self.socket.close()

    def send(self, body=b"", subject="meshvisor.call.test", block="", **headers):
        """Timeout_Ms=5 is the header Mesh-Timeout-Ms. `block` is further lines, as they are."""
        self.sent += 1
        block += "".join(f"Mesh-{key.replace('_', '-')}: {value}\r\n"
                         for key, value in headers.items())
        head = f"NATS/1.0\r\n{block}\r\n".encode() if block else b""
        sizes = f"{len(head)} {len(head) + len(body)}" if head else len(body)
        line = f"{'H' if head else ''}PUB {subject} answers.{id(self)}.{self.sent} {sizes}\r\n"
        self.socket.sendall(line.encode() + head + body + b"\r\n")
        return self.sent

    def receive(self):
        """The server's own status, such as 503 for no responders, is the header "code"."""
        while (words := self.lines.readline().split())[0] not in (b"MSG", b"HMSG"):
            assert words[0] in (b"PING", b"INFO"), words
            self.socket.sendall(b"PONG\r\n")
        data = self.lines.read(int(words[-1]) + 2)[:-2]
        split = int(words[-2]) if words[0] == b"HMSG" else 0
        first, *lines = data[:split].decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        if code := first.partition(" ")[2]:
            headers["code"] = code
        number = words[1].rpartition(b".")[2]
        answer = Answer(int(number) if number.isdigit() else None, headers, data[split:])
        if len(words) == (6 if split else 5):
            answer.reply_to = words[3]
        return answer

    def ask(self, *args, **options):
        number = self.send(*args, **options)
        answer = self.receive()
        assert answer.number == number
        return answer
