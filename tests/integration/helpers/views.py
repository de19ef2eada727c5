"""What `persist` has put on the disk."""

import struct
import subprocess

import wire
from polling import wait_until

VIEW_FIELD = 3  # of a Checkpoint


def file_of(program):
    return program.supervisor.state / f"views/{program.name}.view"


def saved_view(program):
    """Its bytes, or None."""
    result = subprocess.run(["zstd", "-qdc", file_of(program)], capture_output=True)
    return wire.decode(result.stdout)[VIEW_FIELD] if result.returncode == 0 else None


def saved_word(program, off):
    view = saved_view(program)
    return view and struct.unpack_from("<I", view, off)[0]


def await_save(program, off, value):
    wait_until(lambda: saved_word(program, off) == value, f"a saved view with {value} at {off}")
