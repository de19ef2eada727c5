"""A program that has been idle is spared its ticks, and must lose nothing by that."""

import json

import ops

SLOTS = 32
TICKS_TO_REST = 6
PAGES = {"request_bytes": 4096}


def test_a_resting_program_is_looked_after_once_it_stirs(supervisor):
    """With every slot taken, the tick that all programs get anyway comes too seldom to help."""
    hung, traced, damaged = (supervisor.add(name, **PAGES) for name in ("a", "b", "c"))
    for number in range(SLOTS - 3):
        supervisor.add(f"filler-{number}").adm("load")
    for program in hung, traced, damaged:
        program.start().task(ops.OP_NEXT)
    control = damaged.slot.control
    pid = control[0x40]
    supervisor.wait_ticks(TICKS_TO_REST + 5)  # and for longer than a trace's times go round

    hung.client.begin_task(ops.OP_HANG, 0)
    traced.task(ops.OP_NEXT)
    control[0x40] = 0
    damaged.task(ops.OP_NEXT)
    supervisor.wait_ticks(3)
    assert hung.status()["longest_task_ms"] > 0
    assert control[0x40] == pid
    last = json.loads(traced.adm("trace").stdout)["traceEvents"][-1]
    assert last["args"]["op"] == ops.OP_NEXT and "uncertain" not in last["args"]
