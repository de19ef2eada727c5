"""Stands between clients and a supervisor, and keeps what passes on the control socket."""

import os
import socket
import socketserver
import struct
import threading

import wire


def pass_frame(source, target):
    """Returns its header, message and payload, or None at the end. A descriptor goes along."""
    header, fds, _, _ = socket.recv_fds(source, 8, 1)
    if not header:
        return None
    message, payload = (source.recv(size, socket.MSG_WAITALL) if size else b""
                        for size in struct.unpack("<II", header))
    socket.send_fds(target, [header], fds)
    target.sendall(message + payload)
    for fd in fds:
        os.close(fd)
    return header, message, payload


class Recorder(socketserver.ThreadingUnixStreamServer):
    """For clients that wait for each reply before their next request."""

    def __init__(self, supervisor):
        self.target, self.path = supervisor.socket, supervisor.folder / "proxy"
        self.connections = []  # for each, its exchanges
        super().__init__(str(self.path), None)
        threading.Thread(target=self.serve_forever).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with socket.socket(socket.AF_UNIX) as supervisor:
            supervisor.connect(str(self.target))
            self.connections.append(exchanges := [])
            while request := pass_frame(client, supervisor):
                exchanges.append(exchange := {"request": b"".join(request).hex()})
                _, message, payload = pass_frame(supervisor, client)
                exchange |= summary(wire.decode(request[1]), wire.decode(message), payload)


def summary(request, reply, payload):
    """As much of an exchange as is the same each time."""
    command = request[wire.REQUEST_FIELDS["command"]]
    return {"command": command, "status": wire.STATUS_NAMES[reply.get(3, 0)],
            "result": reply.get(5, 0), "fields": sorted(reply),
            "payload": payload.hex() if command in (wire.CALL, wire.PEEK) else None}
