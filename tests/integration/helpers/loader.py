"""tests/workers/loader, preloaded."""

import struct

from supervisor import FOREVER_MS

KEYS = {"worker": "loader", "preload": True, "isolation": "process"}
# A fork that is killed while it starts is a failure, which must not hold a test up.
QUICK = {"backoff_ms": 1, "backoff_max_ms": 1}
PATIENT = {"ready_ms": FOREVER_MS}


def add(supervisor, *leftovers, **keys):
    """Its file `data` holds the words 0, 1, 2 and so on."""
    program = supervisor.add(args=list(leftovers), **(KEYS | keys))
    (program.folder / "history").touch()
    if keys.get("sandbox"):
        program.revise(write_paths=["history"])
    (program.folder / "data").write_bytes(struct.pack("=16I", *range(16)))
    return program


def run(supervisor, *leftovers, **keys):
    return add(supervisor, *leftovers, **keys).start()


def history(program, what):
    """The processes in which "main" or its "exit" handler has run."""
    lines = (program.folder / "history").read_text().splitlines()
    return [int(pid) for word, pid in map(str.split, lines) if word == what]


def metric(program, name):
    lines = program.supervisor.adm("metrics").stdout.decode().splitlines()
    (line,) = (line for line in lines if line.startswith(f"meshvisor_{name}{{"))
    return float(line.split()[-1])
