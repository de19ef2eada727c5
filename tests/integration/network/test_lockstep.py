"""Lockstep groups: real supervisors and bridges, and a real NATS server between them."""

import os
import signal
import struct
import subprocess
import tomllib

import pytest

import examples
import ops
import wire
from lossy import LossyProxy
from nats import Network, needs_nats
from plain_host import EX_BASE, H_GROUP_N, H_GROUP_RANK, H_PEER, H_SYSTEMS, PEER_NONE
from polling import wait_until
from processes import environment
from views import saved_view

OP_SET_GOAL, H_GROUP_EPOCH = 16, 0x54
LINEAR = tomllib.loads((examples.SOURCE / "linear/program.toml").read_text()) | {"param": 0}


@pytest.fixture
def network():
    with Network() as network:
        network.server.start()
        yield network


def member(network, rank, size, url=None, **keys):
    machine = network.machine()
    program = machine.add(worker=examples.executable("linear"), **(LINEAR | keys))
    program.rank = f"{rank}/{size}"
    come_back(program, url or network.server.url)
    return program


def come_back(program, url):
    program.supervisor.start("--rank", program.rank).start_bridge(url, program.name)
    program.adm("wait")


def form(network, size, **options):
    group = [member(network, rank, size, **options) for rank in range(size)]
    for program in group:
        await_group(program, "running")
    return group


def await_group(program, state, words=""):
    def seen():
        group = program.status()["group"]
        return group["state"] == state and words in (group["why"] or "") and group

    return wait_until(seen, f"the group to be {state} {words}")


def aim(programs, goal):
    for program in programs:
        program.task(OP_SET_GOAL, goal)


def done(program):
    return program.status()["fields"]["round"]


def await_published(programs, round_):
    for program in programs:
        wait_until(lambda: program.status()["group"]["round"] == round_, f"round {round_}")


def require_the_reference(group, rounds):
    aim(group, rounds)
    command = [examples.executable("linear"), str(len(group)), str(rounds)]
    reference = subprocess.check_output(command)
    for program in group:
        wait_until(lambda: done(program) == rounds, f"round {rounds}")
        assert program.call(b"") == reference
    return reference


def kill_worker(program):
    crashes = program.wait_for(state="running")["crashes"]
    os.kill(program.status()["pids"][0], signal.SIGKILL)
    program.wait_for(state="running", crashes=crashes + 1)


@needs_nats
@pytest.mark.parametrize("size", [2, 3, 8])
def test_a_thousand_rounds_match_one_process_whatever_is_killed(network, size):
    group = form(network, size)
    require_the_reference(group, 200)
    aim(group[1:], 400)  # these publish round 201, and wait for rank 0
    await_published(group[1:], 201)
    kill_worker(group[1])
    network.server.kill()
    aim(group[:1], 400)
    await_group(group[0], "waiting", "NATS")
    assert [done(program) for program in group[1:]] == [200] * (size - 1)
    network.server.start()
    aim(group, 1000)
    wait_until(lambda: done(group[0]) > 300)
    kill_worker(group[0])
    group[-1].supervisor.stop_bridge(signal.SIGKILL)
    group[-1].supervisor.start_bridge(network.server.url, "linear")
    weights = require_the_reference(group, 1000)
    assert [round(float(weight)) for weight in weights.split()] == [-3, -2, -1, 0, 1, 2, 3]


@needs_nats
def test_lost_and_repeated_messages_change_no_round(network):
    proxy = LossyProxy(network.server.port, seed=1)
    network.callback(proxy.close)
    group = form(network, 3, url=proxy.url)
    require_the_reference(group, 100)
    group[1].supervisor.adm("regroup")
    require_the_reference(group, 30)
    assert proxy.lost > 20 and proxy.repeated > 20


@needs_nats
def test_members_with_different_images_refuse_each_other_until_they_agree(network):
    group = form(network, 2)
    require_the_reference(group, 10)
    group[0].revise(counters=["new"]).adm("upgrade")
    aim(group, 20)
    for program, other in group, group[::-1]:
        await_group(program, "paused", f"has another image, {other.status()['image']}")
        program.wait_for_log("its group is paused: rank")
    assert [done(program) for program in group] == [10, 10]
    group[1].revise(counters=["new"]).adm("upgrade")
    require_the_reference(group, 20)


LOSSES = {
    "killed": lambda program, url: (program.supervisor.crash(), come_back(program, url)),
    "reset": lambda program, url: program.adm("reset-view"),
    "restored": lambda program, url: (program.adm("save", "file"), program.adm("restore", "file")),
}


@needs_nats
@pytest.mark.parametrize("loss", LOSSES)
def test_a_member_without_its_state_pauses_the_group_until_a_regroup(network, loss):
    group = form(network, 3)
    require_the_reference(group, 10)
    epoch = group[0].status()["group"]["epoch"]
    LOSSES[loss](group[1], network.server.url)
    aim(group, 20)
    for program in group:
        await_group(program, "paused", "rank 1 came back without its state")
    assert [done(program) for program in group] == [10, 10 * (loss == "restored"), 10]
    assert b"meshadm regroup" in group[2].adm("status").stdout
    group[2].supervisor.adm("regroup")
    epochs = {await_group(program, "running")["epoch"] for program in group}
    assert len(epochs) == 1 and epoch not in epochs
    assert [done(program) for program in group] == [0, 0, 0]
    require_the_reference(group, 15)


@needs_nats
def test_persist_carries_a_member_over_one_clean_restart_and_not_over_a_kill(network):
    group = form(network, 2, persist=True)
    require_the_reference(group, 10)
    aim(group[:1], 20)
    await_published(group[:1], 11)
    for program in group:
        program.supervisor.stop()
        program.supervisor.start("--rank", program.rank)
    require_the_reference(group, 30)
    group[0].supervisor.crash()
    come_back(group[0], network.server.url)
    await_group(group[1], "paused", "rank 0 came back without its state")


@needs_nats
def test_a_clean_stop_before_the_first_meeting_loses_nothing(network):
    early = member(network, 0, 2, persist=True)
    aim([early], 5)
    await_published([early], 1)
    early.supervisor.stop()
    early.supervisor.start("--rank", early.rank)
    require_the_reference([early, member(network, 1, 2, persist=True)], 10)


def kill_once_saved(program, url):
    size = program.keys["view_bytes"]
    wait_until(lambda: saved_view(program) == program.slot.view.read(0, size), "the save")
    program.supervisor.crash()
    come_back(program, url)


@needs_nats
def test_a_kill_before_the_first_meeting_needs_no_regroup(network):
    early = member(network, 0, 2, persist=True)
    aim([early], 5)
    await_published([early], 1)
    kill_once_saved(early, network.server.url)
    require_the_reference([early, member(network, 1, 2, persist=True)], 10)


@needs_nats
def test_a_view_that_was_saved_in_mid_run_comes_back_and_counts_no_round(network):
    group = form(network, 2, persist=True)
    weights = require_the_reference(group, 10)
    kill_once_saved(group[0], network.server.url)
    aim(group, 20)
    await_group(group[1], "paused", "rank 0 came back without its state")
    assert [done(program) for program in group] == [10, 10] and group[0].call(b"") == weights


@needs_nats
def test_a_stopped_member_is_named_and_a_second_bridge_waits_its_turn(network):
    group = form(network, 2)
    machine, first = group[0].supervisor, group[0].supervisor.bridge
    machine.start_bridge(network.server.url, "linear")
    group[1].adm("stop")
    await_group(group[0], "waiting", "rank 1's program is not running")
    group[1].start()
    require_the_reference(group, 10)
    machine.wait_ticks()
    assert not any("also has rank" in line for line in group[0].log())
    first.kill()
    require_the_reference(group, 20)


@needs_nats
def test_a_view_that_counted_rounds_outside_the_group_does_not_join_it(network):
    group = form(network, 2)
    require_the_reference(group, 10)
    for program in group:
        program.revise(peer=None).adm("upgrade")
    for program in group:
        program.adm("rollback")
    await_group(group[0], "paused", "from no current round")


@needs_nats
def test_a_first_round_that_a_late_relay_wrote_into_a_cleared_page_is_not_used(network):
    first = member(network, 0, 2)
    first.supervisor.mailbox.set64(EX_BASE + 8, 1)
    aim([first], 5)
    await_published([first], 1)
    require_the_reference([first, member(network, 1, 2)], 10)


@needs_nats
def test_a_regroup_goes_on_while_anyone_waits_for_it(network):
    group = form(network, 2)
    require_the_reference(group, 10)
    connection = group[0].supervisor.connect()
    connection.socket.sendall(wire.frame(wire.REGROUP, id=1)
                              + wire.frame(wire.REGROUP, id=2, timeout=0))
    assert [reply.status for reply in connection.receive_all(2)] == ["ok", "timed_out"]


@needs_nats
def test_a_regroup_resets_nobody_unless_all_are_there(network):
    group = form(network, 2)
    require_the_reference(group, 10)
    group[1].supervisor.stop_bridge()
    await_group(group[0], "waiting", "rank 1 is not heard from")
    await_group(group[1], "waiting", "no meshvisor-nats")
    assert "no meshvisor-nats" in group[1].supervisor.adm("regroup", code=1).stderr
    assert "rank 1 is not heard from" in group[0].supervisor.adm("regroup", code=1).stderr
    group[1].supervisor.start_bridge(network.server.url, "linear")
    require_the_reference(group, 20)


@needs_nats
@pytest.mark.parametrize("other, words", [((0, 2), "another machine also has rank 0"),
                                          ((1, 3), "rank 1 is in a group of 3")])
def test_a_mistake_in_the_ranks_is_named(network, other, words):
    first = member(network, 0, 2)
    member(network, *other)
    await_group(first, "paused", words)


@needs_nats
def test_a_plain_worker_takes_part_and_a_published_slot_stands(network, worker):
    group = []
    for rank, kind in enumerate([worker, "probe"]):
        machine = network.machine().start("--rank", f"{rank}/2")
        # An image's identity goes by this, where there is one.
        program = machine.add(worker=kind, peer="lockstep")
        (program.folder / "source.hash").write_text("the same")
        group.append(program.start())
        machine.start_bridge(network.server.url, "test")
    await_group(group[0], "running")
    for round_ in 1, 2, 3:
        assert group[0].task(ops.OP_EXCHANGE, ops.pair(round_, 10)) == ops.REFUSED
        for program, value in (group[1], round_), (group[0], 99), (group[1], 99):
            arg = ops.pair(round_, value)
            wait_until(lambda: program.task(ops.OP_EXCHANGE, arg) == 10 + round_)
    for round_ in 0, 2, 5:
        reply = group[1].client.task(ops.OP_EXCHANGE, round_ << 16)
        assert "cannot follow round 3" in reply.message


def test_with_one_machine_the_sum_is_the_programs_own(supervisor):
    program = supervisor.run(peer="lockstep")
    sums = [program.task(ops.OP_EXCHANGE, ops.pair(*args)) for args in [(1, 5), (1, 6), (2, 7)]]
    assert sums == [5, 5, 7] and program.task(ops.OP_FACT, ops.FACT_GROUP) == ops.REFUSED
    assert program.status()["group"] == {"rank": 0, "size": 1, "state": "alone", "why": None,
                                         "epoch": None, "round": 2}
    assert supervisor.mailbox.get64(EX_BASE) == 2
    assert supervisor.mailbox.read(EX_BASE + 0x100, 4) == struct.pack("<f", 7)
    supervisor.adm("regroup")
    assert supervisor.mailbox.read(EX_BASE, 0x1000) == bytes(0x1000)


def test_a_scale_does_not_outlast_an_upgrade_to_lockstep(supervisor):
    program = supervisor.run()
    program.adm("scale", 4)
    program.revise(peer="lockstep").adm("upgrade")
    assert program.task(ops.OP_FACT, ops.FACT_NODES) == 1


def test_the_example_trains_on_one_machine(supervisor):
    require_the_reference([supervisor.run(worker=examples.executable("linear"), **LINEAR)], 1000)


def test_there_is_one_lockstep_program_and_no_other_may_exchange(supervisor):
    assert "lockstep" in supervisor.adm("regroup", code=3).stderr
    first, other = supervisor.run("first", peer="lockstep"), supervisor.run("other")
    assert 'needs peer = "lockstep"' in other.client.task(ops.OP_EXCHANGE, ops.pair(1, 1)).message
    assert "first is the" in other.revise(peer="lockstep").adm("upgrade", code=1).stderr
    first.task(ops.OP_EXCHANGE, ops.pair(1, 1))
    first.adm("unload")
    assert supervisor.mailbox.read(EX_BASE, 0x1000) == bytes(0x1000)
    other.adm("upgrade")
    assert other.task(ops.OP_EXCHANGE, ops.pair(1, 2)) == 2 and other.status()["group"]


@pytest.mark.parametrize("rank, words", [("2/5", [2, 5, 2, 5]), ("0/1", [PEER_NONE, 1, 0, 0])])
def test_the_rank_is_in_the_header_and_the_environment(unstarted, rank, words):
    supervisor = unstarted.start("--rank", rank)
    header = [supervisor.mailbox[off] for off in (H_PEER, H_SYSTEMS, H_GROUP_RANK, H_GROUP_N)]
    assert header == words and supervisor.mailbox[H_GROUP_EPOCH] == 0
    assert f"MESH_SYSTEM={rank[0]}" in environment(supervisor.run().pid)


@pytest.mark.parametrize("rank", ["2/2", "0/9", "0/0", "1", "-1/2", "0/2x", "0 /2"])
def test_a_bad_rank_is_refused(unstarted, rank):
    result = unstarted.finish(unstarted.spawn(unstarted.command("--rank", rank)), code=2)
    assert "--rank takes" in result.stderr
