"""Waiting for a condition, so that no test depends on how fast the machine is."""

import time

# Only a hang should reach this.
PATIENCE_SECONDS = 60


def wait_until(predicate, what=None, timeout=PATIENCE_SECONDS):
    """Calls predicate() until it gives something true, and returns that."""
    start = time.monotonic()
    deadline, pause = start + timeout, 0.0002
    while True:
        # Read first, so that a test which was itself paused still gets one more look.
        expired = time.monotonic() > deadline
        if value := predicate():
            return value
        if expired:
            raise AssertionError(f"waited {timeout} s for {what or predicate.__qualname__}")
        time.sleep(pause)
        # Many predicates start a process, and a long wait should leave the CPUs to other tests.
        pause = min(2 * pause, max(0.02, (time.monotonic() - start) / 10), 0.2)
