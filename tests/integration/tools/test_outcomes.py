"""What status and metrics tell of callers' verdicts, and of how long their calls took."""

import json

import pytest

import ops
import release
from polling import wait_until
from processes import needs_root
from release import each_shape
from supervisor import WINDOW
from test_metrics import metric, scrape
from test_permissions import as_nobody


def verdicts(program):
    return {name: count for name, count in program.status()["calls"].items() if count}


def buckets(program, name):
    start = f'call_{name}_seconds_bucket{{program="test",le="'
    return {series[len(start):-2]: int(count)
            for series, count in scrape(program.supervisor).items() if series.startswith(start)}


@each_shape()
def test_each_call_counts_once_with_the_verdict_that_its_caller_got(supervisor, shape):
    program = release.add(supervisor, shape, retries=1).start()
    status = program.status()
    assert (status["failing"], status["last_failure"], verdicts(program)) == (None, None, {})
    requests = [b"", b"", b"die", bytes(release.ROOM + 1), b"fail one", b"", b"fail two \x1b", b""]
    assert [program.client.call(request).status for request in requests] == [
        "ok", "ok", "crashed", "too_large", "failed", "ok", "failed", "ok"]
    assert verdicts(program) == {"ok": 4, "failed": 2, "crashed": 1, "too_large": 1}
    status = program.status()
    assert status["failing"] == 0.5 and status["last_failure"]["status"] == "failed"
    assert status["last_failure"]["message"] == "two \\x1b"
    assert metric(program, "calls_total", ',verdict="failed"') == 2
    assert metric(program, "crashes_by_cause_total", ',cause="signal"') == 2
    assert metric(program, "call_running_seconds_count") == 6
    table, full = (supervisor.adm("status", *name).stdout.decode() for name in ([], ["test"]))
    assert " 50%\n" in table and "two \\x1b" in table
    assert "4 ok, 2 failed, 1 crashed, 1 too_large" in full and "50% of the last minute's 8" in full


@each_shape("direct", "relayed")
def test_calls_that_were_given_up_or_refused_count_too(supervisor, shape):
    program = release.add(supervisor, shape, cancel_ms=0).start()
    leaver = release.hold(program)
    assert program.client.call(b"", timeout_ms=20).status == "timed_out"
    waiter = program.new_client().begin_call(b"")
    program.wait_for(queued=1)
    for client in leaver, waiter:
        client.process.kill()
        client.process.wait()
    program.wait_for(queued=0)
    assert program.status()["last_failure"]["status"] == "timed_out"
    release.let_go(program)
    wait_until(lambda: verdicts(program) == {"timed_out": 1, "cancelled": 2}, "all to count")
    program.adm("stop")
    assert program.client.call(b"").status == "not_running"
    assert verdicts(program) == {"timed_out": 1, "cancelled": 2, "not_running": 1}
    assert program.status()["failing"] == 1


def test_a_plain_workers_calls_count_and_a_policys_tasks_do_not(supervisor):
    program = supervisor.run(worker="plain", request=WINDOW, policy="periodic", hz=1000)
    program.call(b"")
    program.task(ops.OP_NEXT)
    wait_until(lambda: program.status()["done"] > 10, "the policy's tasks")
    assert verdicts(program) == {"ok": 2}


@each_shape("direct", "relayed")
def test_times_are_split_into_waiting_and_running(supervisor, shape):
    program = release.add(supervisor, shape).start()
    held = release.hold(program)
    waiter = program.new_client().begin_call(b"")
    program.wait_for(queued=1)
    since = program.status()["longest_task_ms"]
    wait_until(lambda: program.status()["longest_task_ms"] > since + 110, "both to take long")
    release.let_go(program)
    assert held.reply().status == waiter.reply().status == "ok"
    for name in "running", "queued":
        found = buckets(program, name)
        assert list(found.values()) == sorted(found.values())
        assert found["0.1"] <= 1 and found["60"] == found["+Inf"] == 2
        assert 0.1 < metric(program, f"call_{name}_seconds_sum") < 120
    assert {"program": "test", "le": "+Inf", "value": 2} in supervisor.json("metrics")[
        "meshvisor_call_queued_seconds_bucket"]


@pytest.mark.parametrize("keys", [{"param": release.BETTER}, {"request_bytes": 99}])
def test_counts_outlast_an_upgrade(supervisor, keys):
    program = release.add(supervisor).start()
    program.call(b"")
    program.revise(**keys).adm("upgrade")
    program.call(b"")
    assert verdicts(program) == {"ok": 2}


@needs_root
def test_only_administrators_read_what_a_task_said_of_its_failure(supervisor):
    program = release.add(supervisor).start()
    program.client.call(b"fail a secret")
    seen = supervisor.adm("status", "--json", **as_nobody(supervisor, in_group=True)).stdout
    failure = json.loads(seen)["programs"][0]["last_failure"]
    assert (failure["status"], failure["message"]) == ("failed", None) and b"secret" not in seen
