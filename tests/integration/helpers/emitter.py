"""tests/workers/emitter.c, and what it sends."""

from supervisor import built

RING_BYTES = 256 * 1024


def run(supervisor, **keys):
    defaults = {"request_bytes": 65536, "counters": ["tasks", "pieces", "refused"]}
    return supervisor.run(worker=built("tests/workers/emitter"), **(defaults | keys))


def order(count, size, ending="ok"):
    return f"{count} {size} {ending}".encode()


def pieces(count, size):
    return [bytes([i % 251]) * size for i in range(count)]


def count(program, name):
    return program.status()["counters"][name]
