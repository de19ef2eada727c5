"""Streams over NATS: numbered pieces, checkpoints, and what a lost piece comes to."""

import contextlib

import pytest

import emitter
from emitter import order, pieces
from nats import Network, needs_nats
from nats_client import RawClient
from polling import wait_until
from processes import PipeReader
from supervisor import FOREVER_MS

pytestmark = needs_nats


@pytest.fixture
def network():
    with Network() as network:
        network.server.start()
        yield network


@pytest.fixture
def program(network):
    machine = network.machine().start()
    program = emitter.run(machine, cancel_ms=FOREVER_MS)
    machine.start_bridge(network.server.url, "test").await_said("test: taking calls")
    return program


@pytest.fixture
def raw(network):
    with contextlib.closing(RawClient(network.server.port)) as client:
        yield client


def next_but_checkpoints(raw):
    while (answer := raw.receive()).reply_to:
        raw.socket.sendall(b"PUB %s 0\r\n\r\n" % answer.reply_to)
    return answer


def test_any_client_can_ask_for_numbered_pieces(program, raw):
    assert raw.ask(order(2, 3)).body == b"".join(pieces(2, 3))
    raw.send(order(5000, 3, "tail"), Stream=1)
    for number, piece in enumerate(pieces(5000, 3), 1):
        answer = next_but_checkpoints(raw)
        assert (answer.headers, answer.body) == ({"Mesh-Piece": str(number)}, piece)
    last = next_but_checkpoints(raw)
    assert (last.headers["Mesh-Status"], last.headers["Mesh-Pieces"], last.body) == (
        "ok", "5000", b"tail")


def test_call_streams_more_than_any_message_holds(network, program):
    def call(request, code=0):
        return program.adm("call", "--nats", network.server.url, input=request, code=code)

    assert call(order(200, 65536)).stdout == b"".join(pieces(200, 65536))
    assert call(order(3, 9, "crash"), code=5).stdout == b"".join(pieces(3, 9))
    assert "a piece" in call(order(1, 2 << 20), code=1).stderr


def test_a_slow_caller_holds_the_task_back_and_one_that_goes_cancels_it(network, program):
    call = program.begin_adm("call", "--nats", network.server.url)
    call.stdin.write(order(-1, 65536))
    call.stdin.close()
    PipeReader(call.stdout).read(1)
    program.supervisor.wait_ticks()
    assert emitter.count(program, "pieces") < 100
    call.kill()
    wait_until(lambda: emitter.count(program, "refused") == 1)


@pytest.mark.parametrize("after_the_first", ["Mesh-Piece: 3", "Mesh-Piece: 1",
                                             "Mesh-Status: ok\r\nMesh-Pieces: 2"])
def test_a_lost_piece_is_an_error_and_never_a_gap(network, raw, after_the_first):
    raw.socket.sendall(b"SUB meshvisor.call.test 2\r\nPING\r\n")
    assert raw.lines.readline() == b"PONG\r\n"
    site = network.machine()
    call = site.begin_adm("call", "test", "--nats", network.server.url)
    call.stdin.close()
    caller = raw.receive().reply_to
    for headers, body in ("Mesh-Piece: 1", b"one"), (after_the_first, b"other"):
        head = f"NATS/1.0\r\n{headers}\r\n\r\n".encode()
        raw.socket.sendall(b"HPUB %s %d %d\r\n%s%s\r\n" % (
            caller, len(head), len(head) + len(body), head, body))
    assert (call.wait(), call.stdout.read()) == (4, b"one")
    assert b"after piece 1 was lost" in call.stderr.read()


def test_a_long_reply_subject_does_not_cost_the_bridge_its_connection(program, raw):
    """It fits the server's max_control_line in the call, and would not in a checkpoint."""
    head, body = b"NATS/1.0\r\nMesh-Stream: 1\r\n\r\n", order(5000, 3)
    line = b"HPUB meshvisor.call.test %s %d %d" % (b"r" * 4068, len(head), len(head + body))
    raw.socket.sendall(line + b"\r\n" + head + body + b"\r\n")
    program.supervisor.await_said("reply subject")
    assert raw.ask(order(2, 3)).body == b"".join(pieces(2, 3))
