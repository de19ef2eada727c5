"""Finds libmesh-client, and declares what mesh/client.h does."""

import ctypes
import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from ._errors import CallError, error_for

SONAME = "libmesh-client.so.0"
MAX_CALLS = 256


class LibraryError(OSError):
    """libmesh-client could not be loaded."""


class Reply(ctypes.Structure):
    """The library's own memory, which is good only until its handle is next used."""

    _fields_ = [
        ("data", POINTER(c_char)),
        ("len", c_size_t),
        ("result", c_uint32),
        ("message", c_char_p),
        ("signal", c_int),
        ("crash_id", c_uint64),
        ("started", c_bool),
        ("status", c_int),
        ("id", c_uint64),
    ]

    def error(self) -> CallError:
        return error_for(self.status, self.message, self.started, self.signal, self.crash_id,
                         self.result)


_PROTOTYPES: dict[str, tuple[Any, list[Any]]] = {
    "mesh_client_open_within": (c_int, [POINTER(c_void_p), c_char_p, c_char_p, c_int]),
    "mesh_client_open_error": (c_char_p, []),
    "mesh_client_socket": (c_char_p, [c_void_p]),
    "mesh_client_submit_call": (c_uint64, [c_void_p, c_uint32, c_char_p, c_size_t, c_int]),
    "mesh_client_submit_task": (c_uint64, [c_void_p, c_uint32, c_uint32, c_int]),
    "mesh_client_next": (POINTER(Reply), [c_void_p, c_int]),
    "mesh_client_cancel": (None, [c_void_p, c_uint64]),
    "mesh_client_fd": (c_int, [c_void_p]),
    "mesh_client_close": (None, [c_void_p]),
}


def _load_from(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path, use_errno=True)
    for name, (result, arguments) in _PROTOTYPES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
    return library


def _installed_copies() -> Iterator[str]:
    """Where `make install` may have put it, unknown to the dynamic linker."""
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    for prefix in ("/usr/local", os.path.expanduser("~/.local"), sys.prefix):
        for folder in ("lib", "lib64", os.path.join("lib", multiarch)):
            path = os.path.join(prefix, folder, SONAME)
            if os.path.exists(path):
                yield path


@functools.cache
def load() -> ctypes.CDLL:
    """On first use, so that the exceptions can be imported where there is no library."""
    chosen = os.environ.get("MESHVISOR_LIBRARY")
    reasons = []
    for path in [chosen] if chosen else [SONAME, *_installed_copies()]:
        try:
            return _load_from(path)
        except (OSError, AttributeError) as error:
            reasons.append(str(error))
    what = "the library that MESHVISOR_LIBRARY names" if chosen else "libmesh-client"
    raise LibraryError(
        f"cannot load {what}: {'; '.join(reasons)}. Install it with `make install` in "
        f"meshvisor's build folder, or set MESHVISOR_LIBRARY to the path of {SONAME}")
