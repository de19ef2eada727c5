"""What the tests of meshvisor.Executor submit. Workers import it, so it imports little."""

import ctypes
import os
import signal
import time
from pathlib import Path


def segfault():
    ctypes.string_at(0)


def die_by_number(number):
    """One in fifty dies, in one of three ways."""
    if number % 50 == 0:
        [segfault, lambda: os._exit(7), lambda: os.kill(os.getpid(), signal.SIGKILL)][
            number // 50 % 3]()
    return number


def spin_in_c(note):
    Path(note).write_text(str(os.getpid()))
    sum(range(10**15))


def wait_at(gate):
    """Says that it has come, with its pid, and waits for the file."""
    Path(f"{gate}.new").write_text(str(os.getpid()))
    os.rename(f"{gate}.new", f"{gate}.reached")
    while not os.path.exists(gate):
        time.sleep(0.002)
    return "passed"


def same(value):
    return value


def append_to(path, text):
    with open(path, "a") as file:
        file.write(text)


def throw(error_type, *args):
    raise error_type(*args)


class Picky(Exception):
    """Pickle alone cannot rebuild it."""

    def __init__(self, code, place):
        super().__init__(f"{code} at {place}")
        self.code = code


class OnLoad:
    """Unpickling it calls a function."""

    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


def half_unreadable(size):
    """A buffer that kills whoever copies it, half-way."""
    import mmap
    import pickle

    memory = mmap.mmap(-1, size)
    middle = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + size // 2
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(middle), 4096, 0) == 0
    return pickle.PickleBuffer(memory)


def draw():
    import random

    import numpy.random

    return os.getpid(), random.random(), numpy.random.random()


def attempt(function, *args):
    """The name of the error, if there is one."""
    try:
        function(*args)
    except OSError as error:
        return type(error).__name__
    return "allowed"
