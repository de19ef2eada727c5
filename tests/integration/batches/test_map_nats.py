"""meshadm map --nats: a real server with JetStream, and several supervisors that share a batch."""

import contextlib
import json
import os
import select
import signal
import struct

import pytest

import ops
from batches import (JOBS, OBEY, RESULTS, RESUME, lines, member, next_row, parse, recorded,
                     statuses, tasks_run, wait_for_lines)
from nats import Network, needs_nats
from nats_client import RawClient
from polling import PATIENCE_SECONDS, wait_until
from submitter import await_entered
from supervisor import WINDOW

pytestmark = needs_nats

MAX_PAYLOAD, STREAM = 4096, "meshvisor~batch~test"


@pytest.fixture
def network():
    with Network() as network:
        network.server.start_with(f"max_payload: {MAX_PAYLOAD}")
        yield network


def serve(network, said="taking batches", **keys):
    machine = network.machine().start()
    program = machine.run(**({"request_bytes": 64} | keys))
    machine.start_bridge(network.server.url, "test").await_said(said)
    return program


def run(network, program, *args, **options):
    return program.adm("map", "--nats", network.server.url, *args, **options)


def begin(network, program, *args, input):
    """It runs in the program's supervisor's folder, and its standard input stays open."""
    process = program.supervisor.begin_adm("map", "test", "--nats", network.server.url, *OBEY,
                                           *args, bufsize=0)
    process.stdin.write(input)
    return process


def finish(program, process, code=0):
    return parse(program.supervisor.finish(process, code).stdout)


def next_complaint(process):
    assert select.select([process.stderr], [], [], PATIENCE_SECONDS)[0]
    return process.stderr.readline().decode()


def await_queue(network, **wanted):
    """Waits until the consumer has these counts."""
    with contextlib.closing(RawClient(network.server.port)) as client:
        def matches():
            info = json.loads(client.ask(subject=f"$JS.API.CONSUMER.INFO.{STREAM}.machines").body)
            return all(info.get(f"num_{key}") == value for key, value in wanted.items())

        wait_until(matches, wanted)


def test_ten_thousand_inputs_outlive_a_poison_and_a_machine(network):
    programs = [serve(network, retries=1) for _ in range(3)]
    inputs = ["crash" if i == 7500 else f"input {i}" for i in range(10_000)]
    inputs[5000] = "gate"  # so that the victim certainly dies with an item in hand
    process = begin(network, programs[0], *RESULTS, input=lines(*inputs[:5001]))
    victim = wait_until(lambda: next((p for p in programs if p.slot.view[ops.VIEW_ENTERED]), None))
    survivors = [program for program in programs if program is not victim]
    wait_for_lines(programs[0], 5000)
    assert all(tasks_run(program) > 0 for program in programs)
    victim.supervisor.crash()
    for program in survivors:
        program.open_gate(0)
    programs[0].supervisor.finish(process, code=1, input=lines(*inputs[5001:]))

    rows = recorded(programs[0])
    assert [row["input"] for row in rows] == inputs
    poison = rows.pop(7500)
    assert (poison["status"], poison["signal"]) == ("crashed", signal.SIGSEGV)
    assert all(row["output"] == row["input"][::-1] for row in rows)
    assert sorted(program.status()["crashes"] for program in survivors) == [0, 2]
    await_queue(network, pending=0, ack_pending=0)


def test_a_machine_takes_as_many_as_it_has_nodes(network):
    program = serve(network, nodes=2, isolation="process")
    process = begin(network, program, input=lines(*["gate"] * 6))
    await_queue(network, ack_pending=2, pending=4, waiting=0)
    program.adm("scale", 3)
    await_entered(program, 3)
    await_queue(network, ack_pending=3, pending=3, waiting=0)
    program.open_gate(0)
    assert statuses(finish(program, process)) == ["ok"] * 6
    program.adm("scale", 1)
    await_queue(network, waiting=1)


def test_a_long_task_stays_where_it_is_and_a_restart_loses_nothing(network):
    first = serve(network)
    process = begin(network, first, input=b"gate\n")
    await_entered(first, 1)
    second = serve(network)
    second.supervisor.wait_ticks(4)  # longer than a silent machine may keep it
    await_queue(network, ack_pending=1, redelivered=0, waiting=1)
    second.adm("stop")
    await_queue(network, waiting=0)
    process.stdin.write(lines(*range(20)))
    await_queue(network, pending=20)
    network.server.kill()
    network.server.start()
    second.adm("start")
    rows = [next_row(process) for _ in range(20)]
    assert sorted(int(row["output"][::-1]) for row in rows) == list(range(20))
    first.open_gate(0)
    assert [row["output"] for row in finish(first, process)] == ["etag"]
    assert (tasks_run(first), tasks_run(second)) == (1, 20)


def test_an_item_that_is_delivered_twice_runs_once(network):
    program = serve(network, nodes=2)
    with contextlib.closing(RawClient(network.server.port)) as client:
        client.socket.sendall(b"SUB meshvisor.batch.test.> 2\r\n")
        client.ask(subject="nobody")
        process = begin(network, program, input=b"gate\n")
        item = client.receive()
        await_entered(program, 1)
        client.send(item.body, "meshvisor.batch.test.copy.1", Arg=ops.REQ_OBEY,
                    Reply_To=item.headers["Mesh-Reply-To"])
        await_queue(network, redelivered=1)
    program.open_gate(0)
    assert next_row(process)["output"] == "etag"
    await_queue(network, pending=0, ack_pending=0)
    assert finish(program, process) == [] and tasks_run(program) == 1


def test_a_paused_batch_holds_up_no_other_and_goes_on(network):
    program = serve(network)
    paused = begin(network, program, input=lines("gate", *range(30)))
    await_queue(network, ack_pending=1, pending=30)
    await_entered(program, 1)
    paused.send_signal(signal.SIGSTOP)
    os.waitpid(paused.pid, os.WUNTRACED)
    program.open_gate(0)
    assert statuses(parse(run(network, program, input=b"ab\n").stdout)) == ["ok"]
    paused.send_signal(signal.SIGCONT)
    assert statuses(finish(program, paused)) == ["ok"] * 31 and tasks_run(program) == 31


def test_an_item_that_takes_machines_down_gets_a_verdict(network):
    programs = [serve(network) for _ in range(4)]
    process, living = begin(network, programs[0], input=b"gate\n"), list(programs)
    for _ in range(3):
        holder = wait_until(lambda: next((p for p in living if tasks_run(p)), None))
        holder.supervisor.stop(signal.SIGKILL)
        living.remove(holder)
    (row,) = finish(programs[0], process, code=1)
    assert row["status"] == "crashed" and "3 machines were lost" in row["error"]
    assert tasks_run(living[0]) == 0


def test_an_item_that_never_started_goes_back(network):
    stopping = serve(network, stop_ms=100)
    stopping.occupy()
    process = begin(network, stopping, input=b"abc\n")
    stopping.wait_for(queued=1)
    other = serve(network)
    stopping.adm("stop")
    assert [row["output"] for row in finish(other, process)] == ["cba"]


def await_retry_on_a_slow_restart(network, **keys):
    """Returns the program, and a batch whose one item has crashed it and waits for its retry."""
    machine = network.machine().start()
    program = machine.add(retries=1, env=["START_AWAITS=ready", "TASK_GATE=3"], **keys)
    (program.folder / "ready").touch()
    program.start()
    machine.start_bridge(network.server.url, "test").await_said("taking batches")
    job = ("--range", "3-3") if "policy" in keys else OBEY
    process = program.begin_adm("map", "--nats", network.server.url, *job)
    process.stdin.write(b"gate\n")
    process.stdin.flush()
    crash_slowly(program, 1)
    return program, process


def crash_slowly(program, count):
    await_entered(program, count)
    (program.folder / "ready").unlink()
    os.kill(program.pid, signal.SIGKILL)
    program.wait_for(crashes=count, state="starting")


@pytest.mark.parametrize("keys", [{"request_bytes": 64}, {"request": WINDOW}, JOBS])
def test_an_item_whose_crashes_keep_the_worker_down_gets_a_verdict(network, keys):
    program, process = await_retry_on_a_slow_restart(network, **keys)
    for count in 2, 3:
        program.wait_for(queued=0)
        (program.folder / "ready").touch()
        crash_slowly(program, count)
    (row,) = finish(program, process, code=1)
    assert row["status"] == "crashed" and "3 machines were lost" in row["error"]


def test_a_stop_during_a_retry_does_not_stop_the_batch(network):
    stopping, process = await_retry_on_a_slow_restart(network, request_bytes=64)
    stopping.adm("stop")
    serve(network).open_gate(0)
    assert [row["output"] for row in finish(stopping, process)] == ["etag"]


def test_a_bridge_that_is_stopped_sees_out_its_item(network):
    program = serve(network)
    process = begin(network, program, input=b"gate\n")
    await_entered(program, 1)
    program.supervisor.bridge.terminate()
    program.supervisor.await_said("no longer exported")
    program.open_gate(0)
    assert statuses(finish(program, process)) == ["ok"]


def test_a_killed_batch_leaves_nothing_to_run_and_spares_another(network):
    program = serve(network)
    killed = begin(network, program, input=lines("gate", *range(30)))
    await_entered(program, 1)
    other = begin(network, program, input=lines("ab", "cd"))
    await_queue(network, pending=32)
    killed.kill()
    killed.wait()
    program.open_gate(0)
    assert [row["output"] for row in finish(program, other)] == ["ba", "dc"]
    await_queue(network, pending=0, ack_pending=0)
    assert tasks_run(program) == 3


def test_an_input_that_times_out_is_ended_and_others_are_not_charged(network):
    program = serve(network)
    process = begin(network, program, "--timeout", "1s", input=lines("gate", "ab"))
    assert next_row(process)["status"] == "timed_out"
    assert [row["output"] for row in finish(program, process, code=1)] == ["ba"]
    assert program.status()["last_crash"]["cause"] == "task_timeout"


@pytest.mark.parametrize("keys", [{}, {"request_bytes": None, "request": WINDOW}])
def test_an_input_that_times_out_behind_another_caller_never_starts(network, keys):
    program = serve(network, **keys)
    held = program.new_client()
    held.begin_call(b"gate", ops.REQ_OBEY)
    await_entered(program, 1)
    (row,) = parse(run(network, program, *OBEY, "--timeout", "50ms", input=b"ab", code=1).stdout)
    assert (row["status"], row["started"]) == ("timed_out", False)
    program.open_gate(0)
    assert held.reply().status == "ok"
    assert statuses(parse(run(network, program, *OBEY, input=b"cd").stdout)) == ["ok"]
    assert tasks_run(program) == 2


def test_files_and_the_payload_limit(network):
    program = serve(network, request_bytes=2 * MAX_PAYLOAD)
    folder = program.supervisor.folder
    for name, size in ("small", 3), ("with-headers", MAX_PAYLOAD), ("large", MAX_PAYLOAD + 1):
        (folder / name).write_bytes((b"\0a\xff" * size)[:size])
    small, *others = parse(run(network, program, "-0", "--files", "--out-dir", "out", code=1,
                               input=b"small\0with-headers\0large").stdout)
    assert (folder / small["output_file"]).read_bytes() == b"\xffa\0"
    assert statuses(others) == ["too_large"] * 2
    assert all(f"{MAX_PAYLOAD} bytes (max_payload)" in row["error"] for row in others)


def test_job_items(network):
    program = serve(network, request_bytes=None, **JOBS)
    first = (5 << 32) + ops.JOB_CRASHES - 2
    done = run(network, program, "--range", f"{first}-{first + 2}", code=1)
    even, odd, crashed = parse(done.stdout)
    assert member(even, "output") == struct.pack("<Q", first)
    assert member(odd, "output") + member(odd, "payload") == struct.pack("<Qq", first + 1,
                                                                         ~(first + 1))
    assert (crashed["status"], crashed["crash_id"]) == ("crashed", 1)


def test_a_job_item_may_take_as_long_as_it_needs(network):
    program = serve(network, request_bytes=None, env=["TASK_GATE=3"], **JOBS)
    process = program.begin_adm("map", "--nats", network.server.url, "--range", "3-3")
    await_entered(program, 1)
    program.supervisor.wait_ticks(3)  # longer than the bridge waits for a connection
    program.open_gate(3)
    assert statuses(finish(program, process)) == ["ok"]


def test_the_workers_output_stays_on_its_machine(network):
    program, flags = serve(network), ("--arg", ops.REQ_TELL)
    assert b"request 97" in program.adm("map", *flags, input=b"a\n", code=1).stdout
    (row,) = parse(run(network, program, *flags, input=b"a\n", code=1).stdout)
    assert row["status"] == "crashed" and "request 97" not in row["error"]


def test_a_response_past_the_limit_fails_its_input(network):
    program = serve(network, request_bytes=None, view_bytes=0x100000,
                    **(JOBS | {"job_payload": f"4096:{MAX_PAYLOAD}"}))
    (row,) = parse(run(network, program, "--range", "0-0", code=1).stdout)
    assert row["status"] == "too_large" and row["started"]
    assert f"{MAX_PAYLOAD} bytes (max_payload)" in row["error"]


def test_a_hundred_crashes_stop_it_resumably(network):
    program, text = serve(network), lines(*["crash"] * 170, "a")
    assert "100 crashes" in run(network, program, *OBEY, *RESULTS, input=text, code=5).stderr
    assert 100 <= len(recorded(program)) < 170
    run(network, program, *OBEY, *RESUME, input=text, code=1)
    assert statuses(recorded(program)) == ["crashed"] * 170 + ["ok"]


def test_a_program_without_job_items_stops_a_range(network):
    done = run(network, serve(network), "--range", "0-999999999", code=4)
    assert "no job items" in done.stderr and not done.stdout


def test_it_says_that_nobody_takes_items_and_waits(network):
    machine = network.machine().start()
    program = machine.run(request_bytes=64)
    process = begin(network, program, input=b"ab\n")
    assert "no machine takes its items" in next_complaint(process)
    machine.start_bridge(network.server.url, "test")
    assert [row["output"] for row in finish(program, process)] == ["ba"]


def test_without_jetstream_calls_go_on():
    with Network() as network:
        network.server.start("--jetstream=false")
        program = serve(network, said="JetStream is off")
        assert "JetStream is off" in run(network, program, input=b"a\n", code=1).stderr
        assert program.adm("call", "--nats", network.server.url, input=b"ab").stdout == b"ba"
        program.supervisor.adm("map", "./test", "--nats", network.server.url, code=2)


@pytest.mark.parametrize("limit", ["max_ack_pending: 5", "max_streams: 1"])
def test_every_machine_takes_batches_within_an_accounts_limits(limit):
    with Network() as network:
        account = f"users = [{{user: me, password: pw}}], jetstream {{ {limit} }}"
        network.server.start_with(f"accounts {{ ours {{ {account} }} }}\nno_auth_user: me")
        first, second = serve(network), serve(network)
        await_queue(network, waiting=2)
        assert statuses(parse(run(network, first, input=lines(*range(9))).stdout)) == ["ok"] * 9
        assert "no batches" not in first.supervisor.stderr + second.supervisor.stderr
