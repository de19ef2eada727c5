"""Servers that freeze or stall, slow links, and messages that come as a subscription ends.

Each case waits for seconds and does little, so all run at once, each on a network of its own.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import examples
import nats_keys
import ops
from batches import OBEY, next_row, tasks_run
from nats import Network, needs_nats
from nats_client import RawClient
from polling import PATIENCE_SECONDS, wait_until
from submitter import await_entered

pytestmark = needs_nats

CONNECTED, LOST = "connected to the NATS server", "lost the NATS server"
FLOOD_BYTES = 15 << 20  # more than the kernel holds for a server that does not read
CRAWL = 128 << 10  # bytes a second, at which a flood would outlast the test's patience


def serve(network, url=None, env=None, **keys):
    machine = network.machine().start()
    program = machine.run(**({"request_bytes": FLOOD_BYTES} | keys))
    machine.start_bridge(url or network.server.url, "test", env=machine.env | (env or {}))
    machine.await_said("taking batches")
    machine.await_said("taking calls")
    return program


def raw_client(network):
    return network.enter_context(contextlib.closing(RawClient(network.server.port)))


def start_for_floods(network):
    return network.server.start_with(f"max_payload: {FLOOD_BYTES + 1024}")


def freeze(server):
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)


def flood_a_frozen_server(network, *command):
    """meshadm reads only once it is connected, and all but the end of this does not fit a pipe."""
    server, site = start_for_floods(network), network.machine()
    process = site.begin_adm(*command, "test", "--nats", server.url, "--timeout", "100ms")
    process.stdin.write(b"x" * FLOOD_BYTES)
    freeze(server)
    return site.finish(process, code=None)


def a_batch_times_out_on_a_frozen_server(network):
    done = flood_a_frozen_server(network, "map")
    assert done.returncode == 6 and LOST in done.stderr


def a_call_ends_on_a_frozen_server(network):
    done = flood_a_frozen_server(network, "call")
    assert done.returncode == 4 and "server went away" in done.stderr


def is_backed_up(server):
    """Whether a socket holds bytes for it that it has no room for."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(row[2].endswith(f":{server.port:04X}") and int(row[4][:8], 16) > 1 << 16
               for row in rows)


def answer_a_frozen_server(network):
    server, program = start_for_floods(network), serve(network)
    raw_client(network).send(bytes(FLOOD_BYTES), Arg=ops.REQ_GATE)
    await_entered(program, 1)
    freeze(server)
    program.open_gate(ops.REQ_GATE)
    wait_until(lambda: is_backed_up(server) or LOST in program.supervisor.stderr, "the answer")
    return program


def a_bridge_leaves_a_frozen_server_and_comes_back(network):
    program = answer_a_frozen_server(network)
    program.supervisor.await_said(LOST)
    network.server.process.send_signal(signal.SIGCONT)
    wait_until(lambda: program.adm("call", "--nats", network.server.url, input=b"ab",
                                   code=None).stdout == b"ba")


def a_bridge_stops_on_a_frozen_server(network):
    answer_a_frozen_server(network).supervisor.stop_bridge()


def start_with_tls(server):
    """Returns its new certificate."""
    if not shutil.which("openssl"):
        pytest.skip("this needs openssl")
    cert, key = nats_keys.certificate(server.folder, "localhost")
    server.start_with(f'tls {{ cert_file: "{cert}", key_file: "{key}", timeout: 60 }}')
    return cert


def a_bridge_says_why_it_cannot_sign_in_again(network):
    server, machine = network.server, network.machine()
    flags = ["--nats-ca", start_with_tls(server)]
    machine.start_bridge(f"tls://localhost:{server.port}", "test", flags=flags)
    machine.await_said(CONNECTED)
    server.kill()
    start_with_tls(server)
    machine.await_said("self-signed certificate")
    machine.stop_bridge()


class Stall:
    """A relay that stops answering some clients at one stage of their signing in."""

    def __init__(self, network, stage):
        self.greeting = (lambda info: b"") if stage == "before INFO" else (lambda info: info)
        self.flags = ["--nats-ca", start_with_tls(network.server)] if stage == "in TLS" else []
        if not self.flags:
            network.server.start()
        self.relay = network.relay()
        self.url = f"tls://localhost:{self.relay.port}" if self.flags else self.relay.url

    def befall(self, clients):
        self.relay.greetings += [self.greeting] * clients
        return self

    def start_bridge(self, machine):
        return machine.start_bridge(self.url, "test", flags=self.flags)


def a_bridge_starts_despite_stalls(network, stage):
    """libnats's own retries would end at the second of two stalls before INFO."""
    stall = Stall(network, stage).befall(2 if stage == "before INFO" else 1)
    machine = stall.start_bridge(network.machine())
    machine.await_said(CONNECTED)
    assert "cannot reach the NATS server" in machine.stderr


def a_bridge_comes_back_despite_stalls(network, stage):
    stall = Stall(network, stage)
    machine = stall.start_bridge(network.machine())
    machine.await_said(CONNECTED)
    stall.befall(stall.relay.accepted).relay.hang_up()
    machine.await_said(CONNECTED, 2)
    assert not stall.relay.greetings and "cannot sign in" not in machine.stderr


def a_bridge_stops_and_a_call_ends_in_a_stall(network, stage):
    stall = Stall(network, stage).befall(1000)
    machine = stall.start_bridge(network.machine())
    wait_until(lambda: stall.relay.accepted, "the bridge to connect")
    machine.stop_bridge()
    told = machine.json("task", "test", 0, 0, "--nats", stall.url, *stall.flags, code=4)
    assert told["status"] == "disconnected" and "cannot reach the NATS server" in told["error"]


def an_idle_connection_that_was_made_again_is_kept(network):
    network.server.start()
    relay, machine = network.relay(), network.machine().start()
    machine.start_bridge(relay.url, "test").await_said(CONNECTED)
    relay.hang_up()
    machine.await_said(CONNECTED, 2)
    machine.wait_ticks(5)  # longer than a stall
    assert machine.stderr.count(LOST) == 1


def start_member(network, env=None):
    """Rank 0 of a group of two."""
    machine = network.machine()
    keys = tomllib.loads((examples.SOURCE / "linear/program.toml").read_text())
    program = machine.add(worker=examples.executable("linear"), **keys)
    machine.start("--rank", "0/2").start_bridge(network.server.url, "linear",
                                                env=machine.env | (env or {}))
    program.adm("wait")
    return program


def a_group_says_that_it_waits_for_its_first_server(network):
    def await_why(words):
        wait_until(lambda: words in (program.status()["group"]["why"] or ""), words)

    network.server.start().kill()
    program = start_member(network)
    await_why("the NATS server cannot be reached")
    network.server.start()
    await_why("rank 1 is not heard from")


def require_a_claim_to_overtake_inputs(program, relay, url):
    """The first input is on its way for long enough that the rest queue up behind it."""
    folder = program.supervisor.folder
    (folder / "first").write_bytes(bytes(CRAWL // 2))
    (folder / "next").write_bytes(bytes(FLOOD_BYTES // 16))
    process = program.supervisor.begin_adm("map", "test", "--nats", url, "--files", *OBEY,
                                           bufsize=0, stdout=subprocess.DEVNULL)
    process.stdin.write(b"first\n" + b"next\n" * 16)
    wait_until(lambda: tasks_run(program), "an input to run")
    # A link that is slow is not taken for one that has stalled.
    connections = relay.accepted
    wait_until(lambda: relay.crawled > 4 * CRAWL, "four seconds' worth of bytes")
    assert relay.accepted == connections


def claims_overtake_inputs_that_leave_a_batch_slowly(network):
    network.server.start()
    relay = network.relay(up=CRAWL)
    require_a_claim_to_overtake_inputs(serve(network, request_bytes=1 << 20), relay, relay.url)


def claims_overtake_inputs_that_reach_a_machine_slowly(network):
    server = network.server.start_with('write_deadline: "10m"')
    relay = network.relay(down=CRAWL)
    program = serve(network, relay.url, request_bytes=1 << 20, nodes=17)
    require_a_claim_to_overtake_inputs(program, relay, server.url)


def with_a_held_reader(network):
    """The environment that preloads tests/tools/held_reader.c, and spoils what is freed."""
    if not subprocess.check_output(["pkg-config", "--modversion", "libnats"]).startswith(b"3.4."):
        pytest.skip("this needs libnats 3.4")
    library = network.server.start().folder / "held_reader.so"
    subprocess.run([*os.environ["CC"].split(), "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library,
                    Path(__file__).parent / "../../tools/held_reader.c"], check=True)
    return {"LD_PRELOAD": str(library),
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165",
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "")
            + ":verify_asan_link_order=0:max_free_fill_size=4096"}


def eavesdrop(network, subject):
    client = raw_client(network)
    client.socket.sendall(f"SUB {subject} 2\r\nPING\r\n".encode())
    assert client.lines.readline() == b"PONG\r\n"
    return client


def hold_the_reader(machine, client, subject):
    def is_held():
        client.send(b"hold", subject)
        return (machine.folder / "held").exists()

    wait_until(is_held)


def require_the_bridge_to_survive(machine):
    wait_until((machine.folder / "released").exists, "the reader to go on")
    machine.stop_bridge()


def a_message_comes_as_a_node_stops_pulling(network):
    env = with_a_held_reader(network)
    client = eavesdrop(network, "$JS.API.CONSUMER.MSG.NEXT.>")
    program = serve(network, env=env, request_bytes=64)
    hold_the_reader(program.supervisor, client, client.receive().reply_to.decode())
    program.adm("stop")
    require_the_bridge_to_survive(program.supervisor)


def a_message_comes_as_a_member_leaves_its_group(network):
    program = start_member(network, with_a_held_reader(network))
    machine = program.supervisor
    machine.await_said("taking calls")
    hold_the_reader(machine, raw_client(network), "meshvisor.group.linear")
    program.adm("unload")
    require_the_bridge_to_survive(machine)


def a_message_comes_as_a_batch_ends(network):
    env = with_a_held_reader(network)
    machine = serve(network, request_bytes=64).supervisor
    client = eavesdrop(network, "meshvisor.batch.test.>")
    process = machine.begin_adm("map", "test", "--nats", network.server.url, bufsize=0,
                                env=machine.env | env)
    process.stdin.write(b"ab\n")
    assert next_row(process)["output"] == "ba"
    hold_the_reader(machine, client, client.receive().headers["Mesh-Reply-To"])
    machine.finish(process)


def a_message_comes_as_a_call_ends(network):
    env, site = with_a_held_reader(network), network.machine()
    client = eavesdrop(network, "meshvisor.call.test")
    process = site.begin_adm("call", "test", "--nats", network.server.url, env=site.env | env)
    process.stdin.close()
    caller = client.receive().reply_to
    verdict = b"NATS/1.0\r\nMesh-Status: ok\r\nMesh-Result: 0\r\n\r\n"
    client.socket.sendall(b"HPUB %s %d %d\r\n%s\r\nPUB %s 4\r\nhold\r\n" % (
        caller, len(verdict), len(verdict), verdict, caller))
    assert process.wait(PATIENCE_SECONDS) == 0


CASES = {case.__name__: case for case in (
    a_batch_times_out_on_a_frozen_server, a_call_ends_on_a_frozen_server,
    a_bridge_leaves_a_frozen_server_and_comes_back, a_bridge_stops_on_a_frozen_server,
    a_bridge_says_why_it_cannot_sign_in_again, claims_overtake_inputs_that_leave_a_batch_slowly,
    claims_overtake_inputs_that_reach_a_machine_slowly, a_message_comes_as_a_node_stops_pulling,
    a_message_comes_as_a_member_leaves_its_group, a_message_comes_as_a_batch_ends,
    a_message_comes_as_a_call_ends, an_idle_connection_that_was_made_again_is_kept,
    a_group_says_that_it_waits_for_its_first_server)}
CASES |= {f"{case.__name__} {stage}": partial(case, stage=stage)
          for case in (a_bridge_starts_despite_stalls, a_bridge_comes_back_despite_stalls,
                       a_bridge_stops_and_a_call_ends_in_a_stall)
          for stage in ("before INFO", "after INFO", "in TLS")}


@pytest.fixture(scope="module")
def outcomes():
    def run(case):
        with Network() as network:
            case(network)

    with ThreadPoolExecutor(len(CASES)) as pool:
        yield {name: pool.submit(run, case) for name, case in CASES.items()}


@pytest.mark.parametrize("name", CASES)
def test_a_fault_of_the_network_is_survived(outcomes, name):
    outcomes[name].result()
