"""Waiting for a condition, so that no test depends on how fast the machine is."""

import time

# Only a hang should reach this.
PATIENCE_SECONDS = 60


def wait_until(predicate, what=None, timeout=PATIENCE_SECONDS):
    """Calls predicate() until it gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.0002
    while True:
        # Read first, so that a test which was itself paused still gets one more look.
        expired = time.monotonic() > deadline
        if value := predicate():
            return value
        if expired:
            raise AssertionError(f"waited {timeout} s for {what or predicate.__qualname__}")
        time.sleep(pause)
        pause = min(2 * pause, 0.02)
