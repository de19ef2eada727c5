"""Calls over NATS: a real server, meshvisor-nats, and both meshadm and a raw client as callers."""

import contextlib
import json
import signal
import subprocess

import pytest

import ops
from nats import Network, needs_nats
from nats_client import RawClient
from polling import wait_until
from submitter import await_entered
from supervisor import ENDLESS_BACKOFF, WINDOW, built

MAX_PAYLOAD, MOST_IN_FLIGHT = 4096, 256
TAKING, LEAVING = "test: taking calls", "test: taking no more calls"


@pytest.fixture
def network():
    with Network() as network:
        network.server.start_with(f"max_payload: {MAX_PAYLOAD}")
        yield network


@pytest.fixture
def raw(network):
    with contextlib.closing(RawClient(network.server.port)) as client:
        yield client


def serve(network, **keys):
    machine = network.machine().start()
    program = machine.run(**({"request_bytes": 2 * MAX_PAYLOAD} | keys))
    machine.start_bridge(network.server.url, "test").await_said(TAKING)
    return program


def verdict(network, program, command, *args, **options):
    return json.loads(program.adm(command, *args, "--nats", network.server.url, "--json",
                                  **options).stdout)


def test_the_daemon_links_no_network_code():
    def linked(name):
        rows = subprocess.check_output(["readelf", "-W", "--dynamic", "--dyn-syms", built(name)],
                                       text=True).splitlines()
        # Not what it defines: clang's ASan has a getaddrinfo of its own.
        return "\n".join(row for row in rows if "NEEDED" in row or " UND " in row)

    for mark in "libnats", "libssl", "natsConnection_", "getaddrinfo", "gethostbyname":
        assert mark not in linked("meshvisord")
    assert "libev" in linked("meshvisord")


@pytest.mark.skipif(built("meshvisor-nats").exists(), reason="this needs a build without libnats")
def test_a_build_without_libnats_says_so(unstarted):
    refusal = unstarted.adm("call", "test", "--nats", "nats://127.0.0.1:1", code=2).stderr
    assert "built without libnats" in refusal


@needs_nats
@pytest.mark.parametrize("keys", [{}, {"worker": "plain", "request": WINDOW,
                                       "request_bytes": None}])
def test_any_client_can_call(network, raw, keys):
    serve(network, **keys)
    for i in range(50):  # enough to take the path for quick calls
        assert raw.ask(b"ab\0\r\n%02d" % i)[1:] == ({"Mesh-Status": "ok", "Mesh-Result": "7"},
                                                    (b"ab\0\r\n%02d" % i)[::-1])
    assert raw.ask(Op=ops.OP_SLEEP, Arg=5).headers["Mesh-Result"] == "5"
    assert raw.ask(Op=ops.OP_NEXT, Arg=41).headers["Mesh-Result"] == "42"
    with contextlib.closing(RawClient(network.server.port, headers=False)) as old:
        assert old.ask(b"abc").body == b"cba"


@needs_nats
def test_meshadm_prints_what_it_does_for_a_local_call(network):
    program = serve(network)
    for command, code in ((["call"], 0), (["call", "--json"], 0), (["task", ops.OP_NEXT, 1], 0),
                          (["task", ops.OP_NEXT, 1, "--json"], 0),
                          (["call", "--arg", ops.REQ_FAIL, "--json"], 1),
                          (["task", ops.OP_INIT, 0, "--json"], 4)):
        local, remote = (program.adm(*command, *flags, input=b"a\xff", code=code)
                         for flags in ([], ["--nats", network.server.url]))
        assert (remote.stdout, remote.stderr) == (local.stdout, local.stderr)
    assert program.slot.view[ops.VIEW_INITS] == 1


@needs_nats
def test_a_crash_is_told_without_the_workers_output(network, raw, worker):
    program = serve(network, worker=worker, request_bytes=None)
    assert "last words" in program.adm("task", ops.OP_SEGV, 0, code=5).stderr
    answer = raw.ask(Op=ops.OP_SEGV)
    crash = program.status()["last_crash"]["id"]
    assert answer.headers.pop("Mesh-Message").endswith(f"(crash {crash})")
    assert answer[1:] == ({"Mesh-Status": "crashed", "Mesh-Result": "0", "Mesh-Started": "true",
                           "Mesh-Signal": "11", "Mesh-Cause": "signal",
                           "Mesh-Crash-Id": str(crash)}, b"")
    told = verdict(network, program, "task", ops.OP_SEGV, 0, code=5)
    assert (told["signal"], told["crash_id"], told["started"]) == (11, crash + 1, True)
    assert "last words" not in told["error"]


@needs_nats
def test_bad_headers_are_refused(network, raw):
    program = serve(network)
    for headers in ({"Op": "x"}, {"Op": -1}, {"Op": 2**32}, {"Op": 0, "Arg": "1 2"},
                    {"Op": 0, "Timeout_Ms": 2**64}, {"block": "no colon\r\n", "Op": 0},
                    {"block": "no colon\r\n"}, {"block": "X: \r\n", "Op": 0}, {"op": 0}):
        told = raw.ask(**headers).headers
        assert (told["Mesh-Status"], told["Mesh-Started"]) == ("failed", "false"), headers
    assert program.slot.view[ops.VIEW_TASKS] == 0


@needs_nats
def test_only_exports_are_served_and_only_under_the_prefix(network, raw):
    machine = network.machine().start()
    for name in "one", "two", "private":
        machine.run(name)
    flags = ["--nats-prefix", "my.site"]
    machine.start_bridge(network.server.url, flags=["--export", "one", "two", *flags])
    machine.await_said("taking calls", 2)
    flags += ["--nats", network.server.url]
    for name, code in ("one", 0), ("two", 0), ("private", 3), ("*", 3), ("one x\r\nPING", 3):
        machine.adm("task", name, 0, 0, *flags, code=code)
    assert raw.ask(subject="meshvisor.call.one").headers == {"code": "503"}


@needs_nats
def test_what_passes_the_servers_limit_is_refused_by_name(network):
    program = serve(network)
    # The last two fit by themselves, and not with the request's or the response's headers.
    for size, flags, what in ((MAX_PAYLOAD + 1, [], "request"),
                              (MAX_PAYLOAD, ["--arg", 1], "request"),
                              (MAX_PAYLOAD, [], "response")):
        told = verdict(network, program, "call", *flags, input=bytes(size), code=1)
        assert told["status"] == "too_large" and told.get("started", False) == (what == "response")
        assert what in told["error"] and f"limit of {MAX_PAYLOAD} bytes" in told["error"]


@needs_nats
def test_calls_overlap_and_past_the_limit_are_busy(network, raw):
    program = serve(network, nodes=2)
    sent = {raw.send(b"%d" % i, Arg=ops.REQ_GATE): b"%d" % i for i in range(MOST_IN_FLIGHT)}
    refusal = raw.ask().headers
    assert refusal["Mesh-Status"] == "busy" and str(MOST_IN_FLIGHT) in refusal["Mesh-Message"]
    await_entered(program, 2)
    program.open_gate(ops.REQ_GATE)
    answers = [raw.receive() for _ in sent]
    assert {answer.number: answer.body[::-1] for answer in answers} == sent


@needs_nats
def test_a_slow_call_after_quick_ones_holds_up_no_other(network, raw):
    program = serve(network, nodes=2)
    for _ in range(50):
        raw.ask(Op=ops.OP_NEXT)
    slow = raw.send(Op=ops.OP_GATE, Arg=7)
    await_entered(program, 1)
    assert raw.ask(b"abc").body == b"cba"
    program.open_gate(7)
    assert raw.receive()[:2] == (slow, {"Mesh-Status": "ok", "Mesh-Result": "7"})


@needs_nats
def test_a_timeout_no_responders_and_a_dead_server_are_told_apart(network, raw):
    program = serve(network)
    machine, url = program.supervisor, network.server.url
    waiting = program.begin_adm("task", ops.OP_GATE, 1, "--nats", url)
    await_entered(program, 1)
    told = raw.ask(Op=ops.OP_TASK, Timeout_Ms=10).headers
    assert (told["Mesh-Status"], told["Mesh-Started"]) == ("timed_out", "false")
    assert verdict(network, program, "task", 0, 0, "--timeout", "200ms", code=6)
    assert "nobody answers" in machine.adm("call", "other", "--nats", url, code=3).stderr
    network.server.kill()
    assert "server went away" in machine.finish(waiting, code=4).stderr
    assert "cannot reach the NATS server" in program.adm("call", "--nats", url, code=4).stderr
    program.open_gate(1)
    assert program.call(b"local") == b"lacol"


@needs_nats
def test_another_machine_takes_over_from_one_that_cannot_run_it(network, raw):
    first = serve(network, env=["START_NEEDS=program.toml"], **ENDLESS_BACKOFF)
    second = serve(network)

    def pids():
        return {int(raw.ask(Op=ops.OP_PID).headers["Mesh-Result"]) for _ in range(20)}

    both = {first.pid, second.pid}
    wait_until(lambda: pids() == both, "both to answer")
    second.adm("stop")
    second.supervisor.await_said(LEAVING)
    assert pids() == {first.pid}
    second.start().supervisor.await_said(TAKING, 2)
    first.manifest.unlink()
    first.adm("task", ops.OP_SEGV, 0, code=5)
    first.supervisor.await_said(LEAVING)
    assert pids() == {second.pid}


@needs_nats
def test_it_keeps_taking_calls_through_a_crash_and_an_upgrade(network, raw):
    program = serve(network)
    assert raw.ask(Op=ops.OP_SEGV).headers["Mesh-Status"] == "crashed"
    assert raw.ask(b"abc").body == b"cba"
    upgrading = program.revise(env=["START_AWAITS=go"], request_bytes=64).begin_adm("upgrade")
    program.wait_for_log("waiting for go")
    (program.folder / "go").touch()
    while upgrading.poll() is None:
        assert raw.ask(b"abc").body == b"cba"
    program.supervisor.finish(upgrading)
    assert raw.ask(bytes(65)).headers["Mesh-Status"] == "too_large"
    assert LEAVING not in program.supervisor.stderr


@needs_nats
def test_it_starts_before_both_and_outlives_both(network):
    server, machine = network.server, network.machine()
    program = machine.add(autostart=True)

    def answers():
        return program.adm("task", ops.OP_NEXT, 1, "--nats", server.url, code=None).stdout == b"2\n"

    server.kill()
    machine.start_bridge(server.url, "test").await_said("cannot reach the NATS server")
    server.start()
    machine.await_said("trying again", 2)
    for times in 1, 2:
        machine.start().await_said(TAKING, times)
        if times > 1:
            server.start()
        wait_until(answers)
        server.kill()
        machine.await_said("lost the NATS server", times)
        assert program.adm("task", ops.OP_NEXT, 1).stdout == b"2\n"
        machine.stop()
        machine.await_said(LEAVING, times)
    server.start()
    machine.await_said("connected to the NATS", 3)
    program.adm("call", "--nats", server.url, code=3)
    machine.stop_bridge()
    said = ["connected to the NATS", "lost the NATS", "connected to the supervisor",
            "lost the supervisor", "cannot reach", "trying again"]
    assert list(map(machine.stderr.count, said)) == [3, 2, 2, 2, 1, 6], machine.stderr


@needs_nats
def test_sigterm_answers_what_it_has_and_a_second_gives_up(network, raw):
    program = serve(network, nodes=2)
    machine = program.supervisor
    gated, hung = raw.send(Op=ops.OP_GATE, Arg=1), raw.send(Op=ops.OP_GATE, Arg=2)
    await_entered(program, 2)
    machine.bridge.send_signal(signal.SIGTERM)
    machine.await_said(LEAVING)
    assert raw.ask().headers == {"code": "503"}
    program.open_gate(1)
    assert raw.receive()[:2] == (gated, {"Mesh-Status": "ok", "Mesh-Result": "1"})
    machine.stop_bridge()
    last = raw.receive()
    assert (last.number, last.headers["Mesh-Status"]) == (hung, "disconnected")
    program.open_gate(2)


@needs_nats
def test_sigterm_with_nothing_open_ends_it(network, raw):
    machine = serve(network).supervisor
    raw.ask()
    machine.stop_bridge()
