"""NumPy arrays from a sandboxed worker's description of them.

NumPy trusts a type's description: it divides by the 0 of "M8[s/0]", and lets sizes wrap around. So
it is shown only the notation that it writes itself, and only after we have added up the sizes.
"""

import operator
import re
from importlib import import_module
from itertools import accumulate
from typing import Any

_LONGEST_DESCRIPTION = 64 * 1024
_LARGEST_ITEM = 2**31 - 1
_LAST_CHARACTER = 0x10FFFF
_SIZED_TYPE = re.compile(r"[<>|]([biufcSUV])([0-9]{1,10})")
_TIME_TYPE = re.compile(r"[<>][mM]8(\[([1-9][0-9]{0,8})?([YMWDhm]|[munpfa]?s)\])?")


def _counts(shape: Any) -> list[int]:
    """How many elements there are at each depth."""
    if type(shape) not in (list, tuple) or len(shape) > 64 or not all(
            type(length) is int and 0 <= length < 2**63 for length in shape):
        raise ValueError("it has an array of no known shape")
    return list(accumulate(shape, operator.mul, initial=1))


def _size_of_block(description: Any, shape: Any) -> int:
    counts = _counts(shape)
    size = counts[-1] * _size_of(description)
    if max(counts) > max(size, 1):  # each would still take time to print
        raise ValueError("it has an array of empty elements")
    return size


def _size_of_field(field: Any) -> int:
    match field:
        case (str() | (str(), str()), description):
            return _size_of(description)
        case (str() | (str(), str()), description, shape):
            return _size_of_block(description, shape)
    raise ValueError("it has an array of no known type")


def _size_of(description: Any) -> int:
    match description:
        case list():
            return sum(map(_size_of_field, description))
        case (inner, shape):
            return _size_of_block(inner, shape)
        case str() if _TIME_TYPE.fullmatch(description):
            return 8
        case str() if found := _SIZED_TYPE.fullmatch(description):
            return int(found[2]) * (4 if found[1] == "U" else 1)
    raise ValueError("it has an array of no known type")


def _check_text(value: Any) -> None:
    """NumPy would make a str of any 32 bits, which Python's own code does not expect."""
    dtype = value.dtype
    for name in dtype.names or ():
        _check_text(value[name])
    if dtype.kind == "U" and value.nbytes:
        codes = value.view([("codes", f"{dtype.byteorder}u4", (dtype.itemsize // 4,))])["codes"]
        if codes.max() > _LAST_CHARACTER:
            raise ValueError("it has an array of text that is not Unicode")


def make_array(description: Any, shape: Any, data: Any, is_scalar: Any) -> Any:
    item_size, count = _size_of(description), _counts(shape)[-1]
    if item_size > _LARGEST_ITEM or len(repr(description)) > _LONGEST_DESCRIPTION:
        raise ValueError("it has an array of too large a type")
    if type(data) is not bytearray or not count <= count * item_size == len(data):
        raise ValueError("it has an array of the wrong size")
    dtype = import_module("numpy.lib.format").descr_to_dtype(description)
    value = import_module("numpy").ndarray(shape, dtype, data)
    _check_text(value)
    return value[()] if is_scalar is True else value
