"""meshadm map --nats through a cluster of three servers, one of which is killed.

With KILL_LEADER=1 that is the one which leads the queue. NATS then takes up to 9 s for each
election, so it is not the default.
"""

import contextlib
import os

from batches import OBEY, RESULTS, lines, recorded
from nats import Cluster, Machine, needs_nats
from polling import wait_until
from submitter import await_entered

pytestmark = needs_nats

STREAM = "meshvisor~batch~test"
CONNECTED = "connected to the NATS server at "


def serve(stack, server):
    machine = stack.enter_context(Machine()).start()
    program = machine.run(request_bytes=64)
    machine.start_bridge(server.url, "test").await_said("taking batches")
    return program


def choose_victim(cluster):
    def leader_of(subject):
        info = cluster.servers["a"].ask_jetstream(subject)
        return info and info["cluster"].get("leader")

    leaders = [wait_until(lambda: leader_of(subject), "a leader")
               for subject in (f"STREAM.INFO.{STREAM}", f"CONSUMER.INFO.{STREAM}.machines")]
    if os.environ.get("KILL_LEADER"):
        return cluster.servers[leaders[0]]
    return next(server for name, server in cluster.servers.items() if name not in leaders)


def test_a_batch_outlives_one_server_of_three():
    with Cluster() as cluster, contextlib.ExitStack() as machines:
        cluster.start()
        programs = [serve(machines, cluster.servers["a"])]
        victim = choose_victim(cluster)
        # These two are told only of the server that is to die, and must learn of the rest from it.
        programs.append(serve(machines, victim))
        home = programs[0].supervisor
        batch = home.begin_adm("map", "test", "--nats", victim.url, *OBEY, *RESULTS, bufsize=0)

        # As it dies, each machine is running an item and more are queued.
        inputs = ["gate" if i in (20, 21) else f"input {i}" for i in range(120)]
        batch.stdin.write(lines(*inputs[:80]))
        for program in programs:
            await_entered(program, 1)
        victim.kill()
        programs[1].supervisor.await_said(CONNECTED, times=2)
        for program in programs:
            program.open_gate(0)
        home.finish(batch, input=lines(*inputs[80:]))

        assert [(row["input"], row["output"]) for row in recorded(programs[0])] == [
            (text, text[::-1]) for text in inputs]
        new_url = programs[1].supervisor.stderr.split(CONNECTED)[2].split()[0]
        (survivor,) = (server for server in cluster.servers.values() if server.url == new_url)
        assert survivor is not victim
        info = wait_until(lambda: survivor.ask_jetstream(f"STREAM.INFO.{STREAM}"), "the stream")
        assert info["config"]["num_replicas"] == 3  # or it matters which server is lost


def test_a_cluster_that_is_too_small_for_replicas_takes_batches():
    with Cluster() as cluster, contextlib.ExitStack() as machines:
        server = cluster.start("ab").servers["a"]
        program = serve(machines, server)
        assert "would not keep 3 replicas" in program.supervisor.stderr
        assert b'"ba"' in program.adm("map", "--nats", server.url, input=b"ab\n").stdout
