"""meshadm bench, against the real daemon. No test asks that anything be fast."""

import json
import signal

import pytest

import ops
from polling import PATIENCE_SECONDS, wait_until

PATIENT = ("--timeout", PATIENCE_SECONDS)
COLD = ("--warm-up", 0, *PATIENT)
MS = 1_000_000


@pytest.fixture
def program(supervisor):
    return supervisor.run(request_bytes=4096)


def bench(program, *args, **options):
    return program.supervisor.json("bench", program.name, *COLD, *args, **options)


def begin_bench(program, *args):
    return program.supervisor.begin_adm("bench", program.name, "--json", *COLD, *args)


def finish(program, process, code=0):
    return json.loads(program.supervisor.finish(process, code).stdout)


def test_it_reports_a_rate_and_ordered_percentiles(program):
    report = bench(program, "--count", 500)
    latency = report["latency_ns"]
    assert (report["status"], report["calls"], report["verdicts"]) == ("ok", 500, {"ok": 500})
    assert 0 < latency["p50"] <= latency["p99"] <= latency["p999"] <= latency["max"]
    assert report["rate"] == pytest.approx(500 / report["seconds"])


def test_the_text_has_each_figure(program):
    lines = program.adm("bench", *COLD, "--count", 5).stdout.decode().splitlines()
    assert [line.split()[0] for line in lines] == "sent calls ok rate p50 p99 p99.9 max".split()


def test_by_default_it_sends_small_requests_and_leaves_standard_input_alone(program):
    process = begin_bench(program, "--count", 3)
    wait_until(lambda: process.poll() is not None, "bench to end with its input open")
    assert finish(program, process)["request_bytes"] == 64


def test_the_default_request_fits_a_smaller_limit(supervisor):
    assert bench(supervisor.run(request_bytes=16), "--count", 1)["request_bytes"] == 16


def test_a_program_without_requests_gets_tasks(supervisor, worker):
    program = supervisor.run(worker=worker)
    assert bench(program, "--count", 40, "--in-flight", 4, "--arg", 3)["op"] == ops.OP_TASK
    assert program.task(ops.OP_LOAD, ops.VIEW_TASKS) == 40
    assert program.task(ops.OP_LOAD, ops.VIEW_ARGS) == 1 << 3


@pytest.mark.parametrize("pace", [(), ("--rate", 20000)])
@pytest.mark.parametrize("in_flight", [1, 256])
def test_every_call_is_counted_once(supervisor, pace, in_flight):
    program = supervisor.run(nodes=2)
    report = bench(program, "--op", ops.OP_BUMP, "--count", 1500, "--in-flight", in_flight,
                   "--warm-up", "10ms", *pace)
    assert report["verdicts"] == {"ok": 1500}
    assert program.task(ops.OP_LOAD, ops.VIEW_BUMPS) == 1500 + report["warm_up_verdicts"]["ok"]


def test_a_duration_at_a_rate_accounts_for_every_call_that_was_due(program):
    report = bench(program, "--rate", 200, "--duration", "100ms")
    assert report["calls"] + report["unsent"] == 20
    assert report["rate"] <= 200.001


def test_a_rate_that_cannot_be_met_ends_and_says_so(program):
    report = bench(program, "--rate", 1000, "--duration", "100ms", "--op", ops.OP_SLEEP,
                   "--arg", 200)
    assert report["unsent"] > 0 and report["calls"] + report["unsent"] == 100


def test_at_a_rate_a_call_counts_from_when_it_was_due(program):
    """Each takes 10 ms and one is due every 1 ms, so the median call waits behind nine others."""
    report = bench(program, "--rate", 1000, "--count", 20, "--op", ops.OP_SLEEP, "--arg", 10)
    assert report["latency_ns"]["p50"] >= (10 * 10 - 9) * MS


def test_the_request_can_be_a_size_a_file_or_standard_input(program, tmp_path):
    (tmp_path / "body").write_bytes(b"12345")
    assert bench(program, "--count", 1, "--size", 0)["request_bytes"] == 0
    assert bench(program, "--count", 1, "--size", 4096)["request_bytes"] == 4096
    assert bench(program, "--count", 1, "--file", tmp_path / "body")["request_bytes"] == 5
    assert bench(program, "--count", 1, "--file", "-", input=b"123")["request_bytes"] == 3


def test_a_request_that_cannot_be_made_is_refused(program, tmp_path):
    assert bench(program, "--size", 4097, code=1)["status"] == "too_large"
    assert bench(program, "--file", "/dev/zero", code=1)["status"] == "too_large"
    assert "No such file" in bench(program, "--file", tmp_path / "none", code=1)["error"]


@pytest.mark.parametrize("args, verdict, code", [
    (("--arg", ops.REQ_SILENT), "failed", 1),
    (("--op", ops.OP_EXIT), "crashed", 5),
])
def test_failures_are_counted_and_set_the_exit_code(program, args, verdict, code):
    report = bench(program, "--count", 3, *args, code=code)
    assert (report["status"], report["verdicts"]) == (verdict, {"ok": 0, verdict: 3})


def test_the_timeout_is_for_each_call(supervisor):
    program = supervisor.run(stop_ms=1)
    report = bench(program, "--count", 2, "--op", ops.OP_HANG, "--timeout", "1s", code=6)
    assert report["verdicts"] == {"ok": 0, "timed_out": 2}


def test_a_lasting_refusal_ends_the_run(program):
    program.adm("stop")
    report = bench(program, "--duration", "1h", code=1)
    assert report["verdicts"] == {"ok": 0, "not_running": 1}
    assert report["cut_short"] and report["latency_ns"] is None


def test_an_unknown_program_is_exit_3(supervisor):
    supervisor.adm("bench", "nobody", code=3)


def test_ctrl_c_prints_what_it_has(program):
    process = begin_bench(program, "--duration", "1h", "--op", ops.OP_BUMP)
    wait_until(lambda: program.task(ops.OP_LOAD, ops.VIEW_BUMPS) > 10, "some calls")
    process.send_signal(signal.SIGINT)
    report = finish(program, process)
    assert report["cut_short"] and report["calls"] >= 10 and report["latency_ns"]


def test_ctrl_c_does_not_wait_for_a_hung_call(supervisor):
    program = supervisor.run(stop_ms=1)
    process = begin_bench(program, "--count", 1, "--op", ops.OP_HANG, "--timeout", "1h")
    wait_until(lambda: program.slot.view[ops.VIEW_ENTERED], "the call to start")
    process.send_signal(signal.SIGINT)
    assert finish(program, process)["unanswered"] == 1


@pytest.mark.parametrize("words", [
    "bench test --rate 0", "bench test --count x", "bench test --in-flight 257",
    "bench test --duration 0", "bench test --warm-up soon", "bench test --count 1 --duration 1s",
    "bench test --size 1 --op 0", "bench test --size 1 --file -", "status --rate 1",
])
def test_mistakes_of_usage(unstarted, words):
    unstarted.adm(*words.split(), code=2)
