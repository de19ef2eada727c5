"""The control socket without our library: for bad frames, and for many calls in a known order."""

import socket
import struct
from types import SimpleNamespace

from polling import PATIENCE_SECONDS
from processes import PipeReader

MAX_MESSAGE, MAX_PAYLOAD = 4096, 8 << 20
STATUS, TASK, CALL, CATALOG, PEEK, LEASE, REGROUP, EVENTS = 1, 3, 4, 5, 13, 15, 25, 30
CRASHES = 40
STATUS_NAMES = ("ok failed crashed interrupted timed_out not_running no_program too_large busy "
                "denied disconnected").split()
REQUEST_FIELDS = {"version": 1, "id": 2, "command": 3, "name": 4, "timeout": 5, "op": 6, "arg": 7,
                  "offset": 8, "length": 9, "cursor": 10, "follow": 11, "crash_part": 30,
                  "limit": 41}
NO_TIMEOUT = 1  # -1, zigzag encoded
VARINT, FIXED64 = 0, 1


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def take_varint(data):
    byte = data.pop(0)
    return byte if byte < 0x80 else byte & 0x7F | take_varint(data) << 7


def encode_field(number, value):
    if isinstance(value, str):
        return varint(number << 3 | 2) + varint(len(value)) + value.encode()
    return varint(number << 3) + varint(value)


def decode(message):
    data, fields = bytearray(message), {}
    while data:
        key = take_varint(data)
        value = 8 if key & 7 == FIXED64 else take_varint(data)
        if key & 7 != VARINT:
            value, data = bytes(data[:value]), data[value:]
        fields[key >> 3] = value
    return fields


def header(message_len, payload_len):
    return struct.pack("<II", message_len, payload_len)


def frame(command, payload=b"", **fields):
    fields = {"version": 1, "id": 1, "command": command, "timeout": NO_TIMEOUT, **fields}
    message = b"".join(encode_field(REQUEST_FIELDS[key], value) for key, value in fields.items())
    return header(len(message), len(payload)) + message + payload


class Connection:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.connect(str(path))
        self._input = PipeReader(self.socket)
        self._last_id = 0

    def send(self, command, payload=b"", **fields):
        """Returns the request's id."""
        self._last_id += 1
        self.socket.sendall(frame(command, payload, id=self._last_id, **fields))
        return self._last_id

    def receive(self):
        """The next reply, or None once the supervisor has hung up."""
        try:
            message_len, payload_len = struct.unpack("<II", self._input.read(8))
            fields = decode(self._input.read(message_len))
            data = self._input.read(payload_len)
        except (EOFError, ConnectionResetError):
            return None
        return SimpleNamespace(id=fields.get(2, 0), status=STATUS_NAMES[fields.get(3, 0)],
                               message=fields.get(4, b"").decode(), result=fields.get(5, 0),
                               started=bool(fields.get(6)), data=data, fields=fields)

    def receive_all(self, count):
        """That many replies, in the order of their requests."""
        return sorted((self.receive() for _ in range(count)), key=lambda reply: reply.id)

    def close(self):
        self.socket.close()
