"""Writes TOML for a manifest, and the part of one that `meshadm new --python` asks for."""

import os
import site
import sys
from collections.abc import Mapping

from ._access import installed_paths
from ._library import FOLDER

Value = bool | int | str | list[str]

_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x20), 0x22, 0x5c, 0x7f)}


def _toml(value: Value) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return f'"{value.translate(_ESCAPES)}"' if isinstance(value, str) else str(value).lower()


def write(keys: Mapping[str, Value]) -> bytes:
    return b"".join(os.fsencode(f"{key} = {_toml(value)}\n") for key, value in keys.items())


def interpreters_variables() -> list[str]:
    """Those that it may need to start, and that a sandbox would withhold."""
    return [f"{name}={os.environ[name]}" for name in ("LD_LIBRARY_PATH", "PYTHONHOME")
            if name in os.environ]


def describe_interpreter() -> None:
    """Prints its path, and then the keys with which it can import this package in a sandbox."""
    parent = os.path.dirname(FOLDER)
    keys: dict[str, Value] = {"read_paths": installed_paths(sys.path)}
    variables = interpreters_variables()
    if parent not in site.getsitepackages():
        keys["read_paths"] = list(dict.fromkeys([*installed_paths(sys.path), parent]))
        variables.append(f"PYTHONPATH={parent}")
    if variables:
        keys["env"] = variables
    sys.stdout.buffer.write(os.fsencode(sys.executable) + b"\n" + write(keys))
