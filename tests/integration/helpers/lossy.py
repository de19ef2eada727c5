"""A proxy on loopback between NATS clients and their server, which loses and repeats messages."""

import contextlib
import random
import socket
import threading


class LossyProxy:
    def __init__(self, server_port, seed):
        self.server_port, self.dice = server_port, random.Random(seed)
        self.lost = self.repeated = 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"
        self._in_background(self._accept)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _in_background(self, work, *args):
        def run():
            with contextlib.suppress(OSError):
                work(*args)

        threading.Thread(target=run, daemon=True).start()

    def _accept(self):
        while True:
            client, _ = self.listener.accept()
            server = socket.create_connection(("127.0.0.1", self.server_port))
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._in_background(self._pass_on, client, server)
            self._in_background(self._meddle, server, client)

    def _pass_on(self, source, sink):
        with source:
            while data := source.recv(65536):
                sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)

    def _meddle(self, source, sink):
        """What it repeats may be from long ago."""
        earlier = []
        with source, source.makefile("rb") as lines:
            for line in lines:
                if line.startswith(b"MSG "):
                    line += lines.read(int(line.split()[-1]) + 2)
                    earlier.append(line)
                    if (roll := self.dice.random()) < 0.1:
                        self.lost += 1
                        continue
                    if roll < 0.3:
                        self.repeated += 1
                        line = self.dice.choice(earlier[-20:]) + line
                sink.sendall(line)
