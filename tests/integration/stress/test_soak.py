"""A short run of tests/soak/soak.c. `make soak` is the long one."""

import subprocess

from supervisor import built

SECONDS = 2


def test_everything_ends_where_it_began_and_every_call_and_record_is_accounted_for():
    run = subprocess.run(
        [built("tests/soak/soak"), built("tests/soak/aged"), built("tests/workers/victim"),
         str(SECONDS), "1"], capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr

    lines = [line.split() for line in run.stdout.splitlines()]
    totals = {words[0]: int(words[1]) for words in lines if words[0] != "census"}
    # Or it passed without meeting what it is there for.
    assert len(lines) - len(totals) == 2
    assert totals["counter_wraps"] == 32 and totals["pipe_wraps"] == 5
    for name in ("ok", "crashed", "worker_kills", "pauses", "upgrades", "rollbacks", "scalings",
                 "records", "ticket_wraps", "page_wraps"):
        assert totals[name] > 0, totals
