"""A program that has been idle is spared its ticks, and must lose nothing by that."""

import json
import time
from datetime import datetime

import ops
from polling import wait_until

SLOTS = 32
TICKS_TO_REST = 8
PAGES = {"request_bytes": 4096}


def test_a_resting_program_is_looked_after_once_it_stirs(supervisor):
    """With every slot taken, the tick that all programs get anyway comes too seldom to help."""
    hung, traced, damaged, refused = (supervisor.add(name, **PAGES) for name in "abcd")
    lonely = supervisor.run("lonely", **PAGES)  # it has no caller
    for number in range(SLOTS - 5):
        supervisor.add(f"filler-{number}").adm("load")
    for program in hung, traced, damaged, refused:
        program.start().task(ops.OP_NEXT)
    control = damaged.slot.control
    pid = control[0x40]
    supervisor.wait_ticks(TICKS_TO_REST + 5)  # and for longer than a trace's times go round

    hung.client.begin_task(ops.OP_HANG, 0)
    traced.task(ops.OP_NEXT)
    lonely.client.begin_task(ops.OP_HANG, 0)
    wait_until(lambda: lonely.slot.view[ops.VIEW_ENTERED] and hung.slot.view[ops.VIEW_ENTERED])
    control[0x40] = 0
    damaged.task(ops.OP_NEXT)
    assert refused.client.call(bytes(4097)).status == "too_large"
    supervisor.wait_ticks(2)
    seen_by = time.time()
    supervisor.wait_ticks(2)
    assert hung.status()["longest_task_ms"] > 0 and lonely.status()["longest_task_ms"] > 0
    assert control[0x40] == pid
    last = json.loads(traced.adm("trace").stdout)["traceEvents"][-1]
    assert last["args"]["op"] == ops.OP_NEXT and "uncertain" not in last["args"]
    # No worker ran for it, and the first look since then must not be taken for its time.
    assert datetime.fromisoformat(refused.status()["last_failure"]["time"]).timestamp() < seen_by
