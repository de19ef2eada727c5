"""`meshadm events`."""

import json
import re
import signal

import ops
import processes
from processes import PipeReader, needs_root
from supervisor import FOREVER_MS
from test_permissions import as_nobody

KEPT = 1024


def events_until(reader, kind, program="test"):
    events = [json.loads(reader.line())]
    while (events[-1]["event"], events[-1]["program"]) != (kind, program):
        events.append(json.loads(reader.line()))
    return events


def follow(supervisor, *args, **popen):
    return PipeReader(supervisor.begin_adm("events", "--json", *args, **popen).stdout)


def test_events_tell_a_programs_life_and_no_others(supervisor):
    program = supervisor.run()
    reader = follow(supervisor, "test")
    events = events_until(reader, "running")
    supervisor.run("other")
    program.client.task(ops.OP_SEGV)
    program.wait_for(state="running", spawns=2)
    program.adm("unload")
    events += events_until(reader, "unloaded")
    assert re.fullmatch(r"loaded .*running .*crashed .*running .*stopped unloaded",
                        " ".join(event["event"] for event in events))
    assert all(event.keys() == {"time", "program", "event", "message"} and
               event["program"] == "test" for event in events)
    assert any("SIGSEGV" in event["message"] for event in events)


def test_events_print_as_lines_and_can_leave_out_the_past(supervisor):
    supervisor.run()
    reader = PipeReader(supervisor.begin_adm("events", "-n", 1).stdout)
    assert re.fullmatch(r"\d{4}-\S+Z test running(: .*)?", reader.line())
    assert not supervisor.adm("events", "-n", 0, "--timeout", "30ms", code=6).stdout


def test_a_slow_reader_is_told_how_many_it_missed(supervisor):
    supervisor.run()
    slow = supervisor.begin_adm("events", "--json", "-n", 1)
    readers = [PipeReader(slow.stdout), follow(supervisor, "-n", 1)]
    for reader in readers:
        events_until(reader, "running")
    processes.pause(slow.pid)
    supervisor.add("busy", script="exit 1", max_failures=100, backoff_ms=1, backoff_max_ms=1,
                   ready_ms=FOREVER_MS)
    everything = []
    while len(everything) < KEPT + 400:
        supervisor.adm("start", "busy", code=None)
        everything += events_until(readers[1], "failed", "busy")
    supervisor.adm("unload", "test")
    everything += events_until(readers[1], "unloaded")
    slow.send_signal(signal.SIGCONT)
    seen = events_until(readers[0], "unloaded")
    (at,) = (index for index, event in enumerate(seen) if event["event"] == "missed")
    assert seen[:at] == everything[:at]
    rest = iter(everything[at:])
    assert all(event in rest for event in seen[at + 1:])
    assert len(seen) - 1 + seen[at]["count"] == len(everything)
    # Only what was repeated has gone.
    kept = events_until(follow(supervisor), "unloaded")
    assert len(kept) == KEPT and kept[-100:] == everything[-100:]
    assert [event["program"] for event in kept if event["event"] == "loaded"] == ["test", "busy"]


@needs_root
def test_a_caller_may_read_events_which_hold_no_output(supervisor):
    program = supervisor.run()
    assert "last words" in program.client.task(ops.OP_SEGV).message
    events = events_until(follow(supervisor, **as_nobody(supervisor, in_group=True)), "crashed")
    assert "SIGSEGV" in events[-1]["message"] and "last words" not in str(events)
