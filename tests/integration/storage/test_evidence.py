"""What a crash's verdict and report say of the call, and that a flood of one bug hides no other."""

import hashlib
import os
import signal

import pytest

import ops
import processes
import release
from nats import needs_nats
from polling import wait_until
from release import ROOM, each_shape
from sloppy import open_way
from test_crashes import MIB, ids, noise, report


@each_shape()
def test_output_from_before_the_fatal_call_is_set_apart(supervisor, shape):
    program = release.add(supervisor, shape).start()
    program.call(b"say an old complaint")
    reply = program.client.call(b"die its own")
    assert reply.message.endswith("its last output:\nits own")
    program.call(b"say another")
    assert "output" not in program.client.call(b"die").message
    found = [report(supervisor, number) for number in (1, 2)]
    assert [(each["earlier_output"], each["output"]) for each in found] == [
        ("an old complaint", "its own"), ("another", "")]
    assert "earlier     | another" in supervisor.adm("crashes", "--id", 2).stdout.decode()


@each_shape("direct", "sandboxed")
def test_that_holds_for_output_that_is_read_late(supervisor, shape):
    program = release.add(supervisor, shape).start()
    program.call(b"")
    pids = program.status()["pids"]
    processes.pause(supervisor.pid)
    program.call(b"say an old complaint")
    program.call(b"say one more")
    client = program.client.begin_call(b"die its own")
    wait_until(lambda: not all(map(processes.is_alive, pids)), "the worker to die")
    os.kill(supervisor.pid, signal.SIGCONT)
    assert client.reply().message.endswith("its last output:\nits own")
    assert report(supervisor, 1)["earlier_output"] == "an old complaint\none more"
    log = program.log()
    assert log[log.index("an old complaint"):][:3] == ["an old complaint", "one more", "its own"]


@pytest.mark.parametrize("crash_data", [True, False])
@pytest.mark.parametrize("shape, length", [
    (release.SHAPES["relayed"], 512), (release.DIRECT, 512), ({"request_bytes": 1 << 22}, 1 << 21)])
def test_a_report_names_its_input_and_its_caller(supervisor, shape, length, crash_data):
    program = release.add(supervisor, shape, crash_data=crash_data).start()
    request = b"die\0" + noise(length + 4)
    found = report(supervisor, program.client.call(request).crash_id)
    assert found["input_sha256"] == hashlib.sha256(request).hexdigest()
    assert found["caller"] == {"pid": program.client.process.pid, "uid": os.getuid()}
    assert found["input_sha256"] in supervisor.adm("crashes", "--id", 1).stdout.decode()
    assert (found["input"] is not None) == found["replayable"] == crash_data
    assert ((supervisor.state / "crashes/1.data").stat().st_size > length) == crash_data


@each_shape()
def test_a_response_that_is_too_long_is_named_with_its_size_and_limit(supervisor, shape):
    program = release.add(supervisor, shape).start()
    limit = f"response_bytes is {ROOM}" if "request_bytes" in shape else "its window is 1024"
    for request, needed in (b"store 70000", 70000), (b"claim 20000000", 20000000):
        reply = program.client.call(request)
        assert reply.status == "crashed"
        assert f"its response needs at least {needed} bytes, and {limit})" in reply.message
    if "request_bytes" in shape:
        reply = program.client.call(b"run_on")
        assert reply.signal == signal.SIGSEGV and f"at least {ROOM + 1} bytes" in reply.message


def test_an_overrun_of_a_response_reaches_no_other_callers_request(supervisor):
    program = release.add(supervisor).start()
    clients = [program.new_client() for _ in range(6)]
    for client in clients:  # so that the node has mapped their rooms, side by side
        assert client.call(bytes(2048)).status == "ok"
    held = release.hold(program)
    for count, client in enumerate(reversed(clients)):
        client.begin_call((b"run_on\0" if client is clients[-1] else b"fail as sent\0").ljust(2148))
        program.wait_for(queued=count + 1)
    release.let_go(program)
    assert held.reply().status == "ok"
    assert f"at least {ROOM + 1} bytes" in clients[-1].reply().message
    assert [client.reply().message for client in clients[:-1]] == ["as sent"] * 5


@each_shape("direct", "relayed", "sandboxed")
def test_a_verdict_has_its_cause(supervisor, shape):
    release.add(supervisor, shape).start()
    causes = [supervisor.json("call", "test", input=request, code=None)["cause"]
              for request in (b"die", b"panic now", b"claim 99999", b"fail")]
    assert causes == ["signal", "exit", "fault", None]


@needs_nats
def test_the_cause_travels_over_nats():
    with open_way("nats") as way:
        way.run()
        reply = way.supervisor.json("call", "test", "--nats", way.network.server.url, "--arg",
                                    ops.SLOPPY_EDITS_AND_ABORTS, input=b"x", code=5)
        assert reply["cause"] == "signal"


def test_a_flood_of_one_crash_pushes_out_only_its_own_reports(unstarted):
    program = release.add(unstarted, preload=True)
    supervisor = unstarted.start("--crash-mb", str(program.executable.stat().st_size // MIB + 2))
    program.start()
    for request in b"panic once", b"claim 99999", b"store 99999":
        program.client.call(request)
    for _ in range(50):
        last = program.client.call(b"die\0" + noise(60_004)).crash_id
    kept = ids(supervisor)
    assert len(kept) < last and kept[:4] == [1, 2, 3, 4] and kept[-1] == last
