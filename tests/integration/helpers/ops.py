"""The enums of tests/workers/ops.h as module attributes: ops.OP_NEXT, ops.VIEW_ENTERED, ..."""

import re
from pathlib import Path

_HEADER = Path(__file__).resolve().parents[2] / "workers" / "ops.h"
_MEMBER = re.compile(r"^ +([A-Z][A-Z0-9_]*) = (\w+),", re.MULTILINE)

globals().update({name: int(value, 0) for name, value in _MEMBER.findall(_HEADER.read_text())})


def pair(high, low):
    """The arg of an op that takes two numbers."""
    assert 0 <= high <= 0xFFFF and 0 <= low <= 0xFFFF
    return high << 16 | low


def input_hash(data):
    """What OP_INPUT returns after popping these bytes."""
    result = 0
    for byte in data:
        result = (result * 31 + byte) & 0xFFFFFFFF
    return result
