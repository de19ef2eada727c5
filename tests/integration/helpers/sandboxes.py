"""Whether this kernel can confine a worker, and the ways in which it can."""

import ctypes
import os

import pytest

ABI_VARIABLE = "MESHVISOR_LANDLOCK_ABI"
SYS_LANDLOCK_CREATE_RULESET = 444

_kernels = ctypes.CDLL(None).syscall(SYS_LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), 1)
ABI = min(_kernels, int(os.environ.get(ABI_VARIABLE) or _kernels))

needs_landlock = pytest.mark.skipif(ABI < 1, reason="this kernel has no Landlock")
# For a test that passes `abi` to start(). Below 6, signals are refereed and not scoped.
each_abi = pytest.mark.parametrize("abi", sorted({ABI, min(ABI, 2)}), ids="abi{}".format)


def start(supervisor, abi, *flags, **options):
    return supervisor.start(*flags, env={ABI_VARIABLE: str(abi)}, **options)
