"""A short run of tests/tools/chaos.c. `make chaos` is the long one."""

import os
import subprocess
from pathlib import Path

KILLS = 400


def test_every_call_is_accounted_for_while_workers_and_callers_are_killed_and_paused():
    build = Path(os.environ["BUILD_DIR"])
    run = subprocess.run(
        [build / "tests/tools/chaos", build / "meshvisord", build / "tests/workers/victim",
         str(KILLS), "1"], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stdout + run.stderr

    totals = {name: int(count) for name, count in map(str.split, run.stdout.splitlines())}
    assert totals["worker_kills"] + totals["caller_kills"] >= KILLS
    # Or it passed without meeting what it is there for.
    for name in ("ok", "crashed", "retried", "caller_kills", "pauses", "upgrades", "cancelled",
                 "told", "killed_abandoned", "killed_at_limit", "template_kills",
                 "template_pauses"):
        assert totals[name] > 0, totals
