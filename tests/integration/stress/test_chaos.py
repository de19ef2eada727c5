"""A short run of tests/tools/chaos.c. `make chaos` is the long one."""

import os
import subprocess
from pathlib import Path

import sandboxes

BLOWS = 700
CASES = """
    ok crashed retried caller_kills pauses upgrades template_kills template_pauses
    cancelled cancelled_early told killed_abandoned killed_at_limit
    streams_whole streams_cut streams_left streams_retried retries_withheld joined
""".split()
SANDBOXED = ["sandboxed_ok", "sandboxed_killed"]
GUESTS = ["guests_ok", "guests_killed", "guests_searches"]


def test_every_call_is_accounted_for_while_workers_and_callers_are_killed_and_paused():
    build = Path(os.environ["BUILD_DIR"])
    run = subprocess.run(
        [build / "tests/tools/chaos", build / "meshvisord", build / "tests/workers/victim",
         str(BLOWS), "1"], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stdout + run.stderr

    totals = {name: int(count) for name, count in map(str.split, run.stdout.splitlines())}
    assert totals["worker_kills"] + totals["caller_kills"] + totals["pauses"] >= BLOWS
    # Or it passed without meeting what it is there for.
    cases = CASES.copy()
    for is_possible, names, notice in ((sandboxes.ABI > 0, SANDBOXED, "leaving out sandboxes"),
                                       (os.geteuid() == 0, GUESTS, "leaving out other users")):
        assert (notice in run.stderr) != is_possible, run.stderr
        cases += names if is_possible else []
    for name in cases:
        assert totals[name] > 0, totals
