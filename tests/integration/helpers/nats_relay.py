"""A relay on loopback between NATS clients and their server, which stalls, crawls or hangs up."""

import contextlib
import re
import socket
import threading
import time

CHUNK_BYTES = 16384


class Relay:
    """`up` and `down` limit each connection's bytes a second, to and from the server."""

    def __init__(self, server_port, up=None, down=None):
        self.server_port, self.up, self.down = server_port, up, down
        self.greetings = []  # each turns the server's INFO into all that one new client gets
        self.nonces = []  # each replaces the one that the server gives one new client
        self.accepted = self.crawled = 0
        self._ends = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        # So that a slow link holds up its sender, and is not hidden by a buffer.
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * CHUNK_BYTES)
        self.port = self._listener.getsockname()[1]
        self.url = f"nats://127.0.0.1:{self.port}"
        self._in_background(self._accept)

    def hang_up(self):
        self._shut(*self._ends)

    def close(self):
        self._shut(self._listener, *self._ends)
        for end in self._listener, *self._ends:
            end.close()

    def _shut(self, *ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _in_background(self, work, *args):
        def run():
            with contextlib.suppress(OSError):
                work(*args)

        threading.Thread(target=run, daemon=True).start()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            self._ends.append(client)
            try:
                self._greet(client)
            except OSError:  # one that has lost patience must not end the relay for the rest
                self._shut(client)

    def _greet(self, client):
        server = socket.create_connection(("127.0.0.1", self.server_port))
        self._ends.append(server)
        with server.makefile("rb", buffering=0) as lines:
            info = lines.readline()
        if self.nonces:
            info = re.sub(rb'(?<="nonce":")[^"]+', self.nonces.pop(), info)
        self.accepted += 1
        if self.greetings:
            client.sendall(self.greetings.pop()(info))
            return
        client.sendall(info)
        self._in_background(self._pass_on, client, server, self.up)
        self._in_background(self._pass_on, server, client, self.down)

    def _pass_on(self, source, sink, rate):
        try:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(CHUNK_BYTES):
                if rate:
                    time.sleep(len(data) / rate)
                    self.crawled += len(data)
                sink.sendall(data)
        finally:
            self._shut(source, sink)
