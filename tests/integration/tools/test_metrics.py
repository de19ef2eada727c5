"""meshadm metrics and meshadm trace."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

import ops
import pipes
from polling import wait_until
from processes import needs_root
from test_permissions import as_nobody

P_COUNTERS, TRACE_BASE, PROG_NODES, N_BUSY_NS = 0x180, 0x1A000, 0x12000, 0x10
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "meshvisor"
PROMTOOL = shutil.which("promtool") or shutil.which("promtool", path=CACHE)


def scrape(supervisor, **options):
    """{series: value}, with "meshvisor_" left off."""
    lines = supervisor.adm("metrics", **options).stdout.decode().splitlines()
    samples = [line.removeprefix("meshvisor_").rsplit(" ", 1) for line in lines if line[0] != "#"]
    assert len(dict(samples)) == len(samples)
    return dict(samples)


def metric(program, name, more=""):
    return json.loads(scrape(program.supervisor)[f'{name}{{program="{program.name}"{more}}}'])


def hits(program):
    return metric(program, "program_events_total", ',name="hits"')


def pushed(program):
    return metric(program, "pipe_pushed_total", ',type="msg"')


def traced(program, **options):
    trace = json.loads(program.adm("trace", **options).stdout)
    return [event for event in trace["traceEvents"] if event["ph"] == "X"]


@pytest.fixture
def odd(supervisor):
    """Names that need escaping or come twice, and fields of every kind."""
    program = supervisor.run(
        counters=['a"b\\c', "\x1b[2J\n", "twice", "twice"], **pipes.INBOX,
        fields=["nan:f32:0x200", "low:f32:0x204", "signed:i32:0x208", "wide:u64:0x210",
                "signed:u32:0x208"])
    view = program.slot.view
    view[0x200], view[0x204], view[0x208] = 0xFFC00000, 0xFF800000, -5
    view.set64(0x210, 2**64 - 1)
    for index in range(4):
        program.task(ops.OP_COUNT, ops.pair(index, index + 1))
    return program


@pytest.mark.skipif(not PROMTOOL, reason="promtool is missing; tools/packages test fetches it")
def test_promtool_accepts_the_metrics(supervisor, odd):
    supervisor.add("idle").adm("load")
    text = supervisor.adm("metrics").stdout
    supervisor.finish(supervisor.spawn([PROMTOOL, "check", "metrics"]), input=text)


def test_labels_are_escaped_and_values_keep_their_types(supervisor, odd):
    found = scrape(supervisor)
    for series, value in {
        r'program_events_total{program="test",name="a\"b\\c"}': "1",
        r'program_events_total{program="test",name="\\x1b[2J\\x0a"}': "2",
        'program_events_total{program="test",name="twice"}': "3",
        'program_field{program="test",name="nan"}': "NaN",
        'program_field{program="test",name="low"}': "-Inf",
        'program_field{program="test",name="signed"}': "-5",
        'program_field{program="test",name="wide"}': str(2**64 - 1),
        'program_state{program="test",state="running"}': "1",
        'program_state{program="test",state="failed"}': "0",
        'calls_done_total{program="test"}': "5",
        "crash_reports_dropped_total": "0",
    }.items():
        assert found[series] == value
    assert supervisor.json("metrics")["meshvisor_program_events_total"][0] == {
        "program": "test", "name": 'a"b\\c', "value": 1}
    status = odd.status()
    assert (status["counters"]["twice"], status["fields"]["signed"]) == (3, -5)


def test_a_counter_survives_wraps_that_nobody_asks_about(supervisor):
    program = supervisor.run(counters=["hits"])
    control, step = program.slot.control, 2**31 - 1
    control[P_COUNTERS] = step
    assert hits(program) == step
    control[P_COUNTERS] = 2 * step
    supervisor.wait_ticks()
    wait_until(program.status)  # the tick is over once the supervisor answers
    control[P_COUNTERS] = 3 * step
    assert hits(program) == 3 * step


def test_damage_and_a_reload_are_not_counted(supervisor):
    program = supervisor.run(counters=["hits"])
    program.task(ops.OP_COUNT, ops.pair(0, 9))
    assert hits(program) == 9
    program.slot.control.write(P_COUNTERS - 16, b"\x55" * 48)
    supervisor.mailbox.set64(PROG_NODES + N_BUSY_NS, 2**62)
    assert hits(program) == 9 and metric(program, "busy_seconds_total") < 1000
    program.slot.control[P_COUNTERS] = 0
    assert hits(program) == 9
    program.task(ops.OP_COUNT, ops.pair(0, 1))
    assert hits(program) == 10
    program.adm("unload")
    assert hits(program.start()) == 0


def test_totals_do_not_go_back_at_an_upgrade(supervisor):
    program = supervisor.run(counters=["hits"])
    program.task(ops.OP_COUNT, ops.pair(0, 9))
    assert program.client.task(ops.OP_SEGV, 0).status == "crashed"
    burnt = program.task(ops.OP_BURN, 50)
    program.revise(view_abi=2, request_bytes=4096).rebuild().adm("upgrade")
    program.task(ops.OP_COUNT, ops.pair(0, 1))
    assert hits(program) == 10
    names = "spawns_total", "crashes_total", "calls_done_total"
    assert [metric(program, name) for name in names] == [3, 1, 5]
    assert metric(program, "busy_seconds_total") >= 0.049
    assert metric(program, "cpu_seconds_total") >= (burnt - 1) / 1000


def test_memory_and_the_queue_are_measured(supervisor):
    program = supervisor.run()
    before = metric(program, "resident_memory_bytes")
    program.task(ops.OP_ALLOCATE, 32)
    assert metric(program, "resident_memory_bytes") - before > 24 << 20
    program.occupy(ops.OP_GATE, 1)
    program.client.begin_task(ops.OP_NEXT, 0)
    wait_until(lambda: metric(program, "calls_queued") == 1)
    program.open_gate(1)


def test_a_pipes_totals_outlast_its_view(supervisor):
    source, sink = pipes.pair(supervisor, persist=True)
    saved = supervisor.folder / "saved"
    for number in range(pipes.ROOM + 1):
        pipes.push(source, number)
    sink.adm("save", saved)
    sink.adm("reset-view")
    pipes.push(source, 1)
    sink.adm("restore", saved)
    assert pushed(sink) == pipes.ROOM + 1
    assert metric(sink, "pipe_full_total", ',type="msg"') == 1
    assert metric(sink, "pipe_waiting_records", ',type="msg"') == pipes.ROOM
    supervisor.stop()
    supervisor.start()
    sink.wait_for(state="running")
    assert metric(sink, "pipe_waiting_records", ',type="msg"') == pipes.ROOM
    assert pushed(sink) == 0


def test_a_pipes_count_survives_a_wrap(supervisor):
    _, sink = pipes.pair(supervisor)
    for turn in range(1, 6):
        sink.slot.view[pipes.INBOX_OFF + pipes.PI_HEAD + 4] = turn << 30  # PI_FULL
        assert metric(sink, "pipe_full_total", ',type="msg"') == turn << 30


def test_the_trace_has_each_task_in_order(supervisor, worker):
    program = supervisor.run(worker=worker)
    before = time.monotonic_ns()
    program.task(ops.OP_SLEEP, 20)
    program.task(ops.OP_NEXT)
    after = time.monotonic_ns()
    supervisor.mailbox.write(TRACE_BASE + 16 * 100, b"\xee" * 16)
    init, sleep, last = traced(program)
    assert [init["name"], sleep["name"], last["args"]["op"]] == ["init", "op 18", ops.OP_NEXT]
    assert sleep["dur"] >= 20_000 and sleep["ts"] + sleep["dur"] <= last["ts"] + 0.001
    other = supervisor.json("trace", "test")["otherData"]
    assert before <= other["start_ns"] + 1000 * sleep["ts"] <= after
    assert other["unusable_records"] == 1
    for _ in range(130):
        program.task(ops.OP_NEXT)
    assert [event["args"]["op"] for event in traced(program)] == [ops.OP_NEXT] * 128


def test_a_task_may_outlast_the_low_word_of_the_clock(supervisor):
    programs = [supervisor.run(name, name) for name in ("plain", "probe")]
    for waiting in [program.begin_adm("task", ops.OP_SLEEP, 4400) for program in programs]:
        supervisor.finish(waiting)
    for program in programs:
        init, sleep = traced(program)
        assert sleep["dur"] >= 4_400_000 and init["name"] == "init"


def test_a_trace_needs_a_loaded_program(supervisor):
    supervisor.adm("trace", "absent", code=3)
    supervisor.add().adm("load")
    assert supervisor.json("trace", "test")["traceEvents"][0]["args"] == {"name": "test"}


@needs_root
def test_a_caller_may_read_both(supervisor):
    program, caller = supervisor.run(), as_nobody(supervisor, in_group=True)
    assert scrape(supervisor, **caller)['nodes_online{program="test"}'] == "1"
    assert len(traced(program, **caller)) == 1
