"""Scripts of raw system calls, for tests/workers/intruder.c. It needs no pytest."""

import ctypes
import errno
import os
import struct
from dataclasses import dataclass

ADDRESS, MOST_STEPS, ARGS = 0x10000000, 8, 6
HEAD, STEP = struct.Struct("2q"), struct.Struct(f"{ARGS + 4}q")
DEEDS = ["ABORT", "CHILD", "RELAY", "NEST", "ENVIRONMENT", "BROOD", "FILL_SHARED"]
# Those that libseccomp may not know. Every architecture numbers them alike.
NUMBERS = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "file_setattr": 469,
           "unknown": 1000} | {name: -1 - index for index, name in enumerate(DEEDS)}

_seccomp = ctypes.CDLL("libseccomp.so.2")


@dataclass
class ResultOf:
    """As an argument, what an earlier step returned."""
    step: int


FIRST, SECOND = ResultOf(0), ResultOf(1)


class Struct:
    """As an argument, a pointer to these fields. Each is itself as an argument."""

    def __init__(self, layout, *fields):
        self.layout, self.fields = layout, fields


def number_of(name):
    """Of "chmod", or "x86:chmod" for another architecture's entry. None if there is none."""
    if name in NUMBERS:
        return NUMBERS[name]
    entry, _, bare = name.rpartition(":")
    if entry and os.uname().machine != "x86_64":
        return None
    token = _seccomp.seccomp_arch_resolve_name(entry.encode()) if entry else 0
    number = _seccomp.seccomp_syscall_resolve_name_arch(token, bare.encode())
    assert number != -1, f"{name} is no system call"
    return number if number >= 0 else None


class Script:
    """Each step is (name, *arguments). Paths, strings and bytes are passed by pointer."""

    def __init__(self, *steps, in_child=False, is_rare=False):
        self.steps = steps
        # A filter around the supervisor, such as systemd's, kills for another architecture's call.
        self.in_child = in_child or any(":" in step[0] for step in steps)
        self.is_rare = is_rare  # some kernels, file systems or users lack it in any case

    @property
    def exists(self):
        return all(number_of(step[0]) is not None for step in self.steps)

    def run(self, call):
        """`call` takes a request to the intruder, and returns the response."""
        return Outcome(call(self.request()), len(self.steps))

    def request(self):
        image = bytearray(HEAD.size + MOST_STEPS * STEP.size)
        HEAD.pack_into(image, 0, len(self.steps), self.in_child)
        for index, (name, *args) in enumerate(self.steps):
            earlier = sum(1 << i for i, arg in enumerate(args) if isinstance(arg, ResultOf))
            words = [_place(image, arg) for arg in args] + [0] * (ARGS - len(args))
            STEP.pack_into(image, HEAD.size + index * STEP.size, number_of(name),
                           name.startswith("x86:"), earlier, *words, -errno.ENOSYS)
        return bytes(image)


def _place(image, arg):
    if isinstance(arg, int):
        return arg
    if isinstance(arg, ResultOf):
        return arg.step
    if isinstance(arg, Struct):
        arg = struct.pack(arg.layout, *(_place(image, field) for field in arg.fields))
    address, data = ADDRESS + len(image), os.fsencode(arg)
    image += data + bytes(8 - len(data) % 8)
    return address


class Outcome:
    def __init__(self, image, count):
        self._image = image
        self._steps = [STEP.unpack_from(image, HEAD.size + i * STEP.size) for i in range(count)]
        self.results = [step[-1] for step in self._steps]
        # The name of the first failure's errno, or None.
        self.error = next((errno.errorcode[-each] for each in self.results if each < 0), None)

    def data(self, step, arg):
        """All that follows where an argument points, after the script."""
        return self._image[self._steps[step][3 + arg] - ADDRESS:]
