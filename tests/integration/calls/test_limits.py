"""Limits, and clients that break the rules. Each is refused by name, and changes nothing."""

import random
import select

import pytest

import ops
import wire
from interceptor import HOLD, Interceptor
from polling import PATIENCE_SECONDS, wait_until
from supervisor import H_LOAD_WIN

HEAP_BYTES = 7 << 20


def snapshot(supervisor):
    words = bytearray(supervisor.mailbox.read(0, 0x2000))
    words[H_LOAD_WIN:H_LOAD_WIN + 4] = bytes(4)
    return words, supervisor.status(), sorted(supervisor.state.glob("images/*"))


def refusal(program):
    """What `start` says, which has to leave all as it was."""
    before = snapshot(program.supervisor)
    message = program.adm("start", code=1).stderr
    assert snapshot(program.supervisor) == before
    return message


def is_hung_up(connection, seconds=PATIENCE_SECONDS):
    poller = select.poll()
    poller.register(connection.socket, select.POLLRDHUP)
    return bool(poller.poll(seconds * 1000))


def test_a_manifest_may_have_64_kib(supervisor):
    program = supervisor.add()
    text = program.manifest.read_text()
    program.manifest.write_text(text.ljust(64 * 1024 + 1, "#"))
    message = refusal(program)
    assert "65536" in message or "64 KiB" in message
    program.manifest.write_text(text.ljust(64 * 1024, "#"))
    program.start()


def test_there_are_32_slots(supervisor):
    programs = [supervisor.add(f"p{number}", script="") for number in range(33)]
    for program in programs[:32]:
        program.adm("load")
    assert "32 slots" in refusal(programs[32])
    programs[7].adm("unload")
    programs[32].adm("load")
    assert programs[32].status()["slot"] == 7


def test_the_view_heap_has_7_mib(supervisor):
    supervisor.run("large", view_bytes=HEAP_BYTES - 4096)
    assert "7 MiB" in refusal(supervisor.add("over", view_bytes=4097))
    assert supervisor.run("last", view_bytes=4096).task(ops.OP_BUMP, 4092) == 1


@pytest.mark.parametrize("lengths", [(wire.MAX_MESSAGE + 1, 0), (0, wire.MAX_PAYLOAD + 1),
                                     (0xFFFFFFFF, 0xFFFFFFFF)])
def test_a_frame_over_the_limit_costs_only_its_connection(supervisor, lengths):
    program, connection = supervisor.run(), supervisor.connect()
    program.task(ops.OP_BUMP)
    connection.socket.sendall(wire.header(*lengths))
    reply = connection.receive()
    assert reply.status == "too_large"
    assert str(wire.MAX_MESSAGE) in reply.message and str(wire.MAX_PAYLOAD) in reply.message
    assert connection.receive() is None
    assert program.task(ops.OP_BUMP) == 2


@pytest.mark.parametrize("data", [wire.header(0, 0), wire.header(3, 0) + b"\xff\xff\xff",
                                  wire.frame(wire.STATUS, version=2)],
                         ids=["empty", "garbage", "version"])
def test_what_is_not_a_request_costs_its_connection(supervisor, data):
    connection = supervisor.connect()
    connection.socket.sendall(data)
    assert "version 1" in connection.receive().message
    assert connection.receive() is None


def test_an_unknown_command_keeps_its_connection(supervisor):
    connection = supervisor.connect()
    connection.send(999)
    connection.send(wire.STATUS)
    assert [reply.status for reply in connection.receive_all(2)] == ["failed", "ok"]


def test_damaged_requests_never_hurt_the_supervisor(supervisor):
    program, chance = supervisor.run(), random.Random(3)
    for _ in range(300):
        data = bytearray(wire.frame(chance.choice([wire.STATUS, wire.CALL, wire.PEEK]), name="none",
                                    offset=chance.getrandbits(64), length=chance.getrandbits(64)))
        data[chance.randrange(8, len(data))] = chance.randrange(256)
        connection = supervisor.connect()
        connection.socket.sendall(data)
        connection.close()
    assert program.task(ops.OP_BUMP) == 1


def test_half_a_frame_waits_for_the_rest_and_delays_nobody(supervisor):
    program, connection = supervisor.run(), supervisor.connect()
    data = wire.frame(wire.TASK, name="test", op=ops.OP_BUMP)
    for count, piece in enumerate([data[:3], data[3:12], data[12:-1]], 1):
        connection.socket.sendall(piece)
        assert program.task(ops.OP_BUMP) == count
    connection.socket.sendall(data[-1:])
    assert connection.receive().result == 4


def test_stalled_clients_alone_are_dropped(supervisor):
    """One test, since each has to wait out the supervisor's ten seconds."""
    supervisor.run(view_bytes=1 << 20)
    idle, half, deaf = (supervisor.connect() for _ in range(3))
    idle.send(wire.STATUS)
    idle.receive()
    half.socket.sendall(wire.frame(wire.STATUS)[:-1])
    for _ in range(4):
        deaf.send(wire.PEEK, name="test", length=1 << 20)
    assert is_hung_up(half) and is_hung_up(deaf)
    idle.send(wire.STATUS)
    assert idle.receive().status == "ok"


def test_a_client_that_never_reads_cannot_pile_up_replies(supervisor):
    program, deaf = supervisor.run(view_bytes=4 << 20), supervisor.connect()
    peek = wire.frame(wire.PEEK, name="test", length=4 << 20)
    deaf.socket.sendall(peek * 20 + wire.frame(wire.TASK, name="test", op=ops.OP_BUMP))
    assert is_hung_up(deaf)
    assert program.task(ops.OP_BUMP) == 1, "it was still served after 80 MiB"


def test_full_queues_say_busy_and_lose_nothing_that_they_took(supervisor):
    program = supervisor.add(worker="plain", env=["START_AWAITS=go"])
    program.begin_start()
    connections = [supervisor.connect() for _ in range(4)]
    for connection in connections:
        connection.socket.sendall(wire.frame(wire.TASK, name="test", op=ops.OP_BUMP) * 1024)
    program.wait_for(queued=4096)
    connections[0].send(wire.STATUS)
    refused = [connections[0].receive(), program.client.task(ops.OP_BUMP)]
    assert [(reply.status, reply.started) for reply in refused] == [("busy", False)] * 2
    assert "1024" in refused[0].message and "4096" in refused[1].message
    (program.folder / "go").touch()
    results = [reply.result for each in connections for reply in each.receive_all(1024)]
    assert sorted(results) == list(range(1, 4097))


def test_a_connection_waits_for_events_only_once(supervisor):
    connection = supervisor.connect()
    first, second = (connection.send(wire.EVENTS, name="test", follow=1) for _ in range(2))
    refused = connection.receive()
    assert (refused.id, refused.status) == (second, "busy")
    supervisor.run()
    answered = connection.receive()
    assert (answered.id, answered.status) == (first, "ok")


def test_requests_do_not_pile_up_behind_a_disk_that_hangs(unstarted):
    interceptor = Interceptor()
    supervisor = unstarted.start(prepare=interceptor.install)
    interceptor.decide = lambda call: HOLD if call.change == "mkdir" else None
    load = supervisor.add().begin_adm("load")
    wait_until(lambda: interceptor.held, "the copy")
    connection = supervisor.connect()
    for _ in range(256):
        last = connection.send(wire.CATALOG)
    refused = connection.receive()
    interceptor.release()
    assert (refused.id, refused.status) == (last, "busy")
    assert {reply.status for reply in connection.receive_all(255)} == {"ok"}
    supervisor.finish(load)
