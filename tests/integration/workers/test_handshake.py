"""What a worker is given, what it is told, and when OP_INIT runs."""

import os
import shutil
import signal

import pytest

import ops
import plain_host as abi
from polling import wait_until
from processes import descriptors, environment, proc_file
from supervisor import ENDLESS_BACKOFF, FOREVER_MS, TARGET


class Puppet:
    """A worker that only records its commands. The test speaks for it, and is its node."""

    def __init__(self, supervisor):
        self.program = supervisor.add(script="exec cat >commands", stop_ms=FOREVER_MS,
                                      **ENDLESS_BACKOFF)
        self.program.begin_start()
        wait_until((self.program.folder / "commands").exists, "the script to start")
        self.slot, self.pid = self.program.slot, self.program.pid

    def say(self, text):
        with open(f"/proc/{self.pid}/fd/3", "w") as status:
            status.write(text)

    def expect(self, commands):
        path = self.program.folder / "commands"
        wait_until(lambda: len(path.read_text()) >= len(commands), commands)
        assert path.read_text() == commands

    def serve(self, ticket, result):
        """Returns the ticket's four words."""
        control = self.slot.control
        wait_until(lambda: control.get64(abi.P_RING_TAIL) > ticket, f"ticket {ticket}")
        words = [control[abi.P_RING + 16 * (ticket % abi.RING) + off] for off in (0, 4, 8, 12)]
        for off, value in [(abi.P_RING_HEAD, ticket + 1),
                           (abi.P_RESULTS + 4 * (ticket % abi.RING), result),
                           (abi.P_MARKS + 4 * (ticket % abi.RING), ticket + 1)]:
            abi.fence()
            control[off] = value
        return words

    def come_up(self):
        self.say("ready 1\n")
        self.expect(f"run 1 {self.slot.number}\n")
        self.slot.control[abi.P_ONLINE] = 1
        assert self.serve(0, 0) == [ops.OP_INIT, 0, 0, 1]
        self.program.wait_for(state="running")


@pytest.fixture
def puppet(supervisor):
    supervisor.add("first").adm("load")  # so that its slot is not 0
    made = Puppet(supervisor)
    yield made
    for pid in made.program.status()["pids"]:  # it cannot halt by itself
        os.kill(pid, signal.SIGKILL)


def test_a_plain_worker_hears_the_contract_and_nothing_else(supervisor, puppet):
    puppet.come_up()
    for ticket in range(1, 67):
        puppet.program.client.begin_task(77, 1000 + ticket)
        assert puppet.serve(ticket, 5 * ticket) == [77, 1000 + ticket, ticket % 64, ticket + 1]
        assert puppet.program.client.reply().result == 5 * ticket
    stop = supervisor.begin_adm("stop", "test")
    wait_until(lambda: puppet.slot.control[abi.P_SHUTDOWN] == abi.SHUTDOWN_HALT, "the halt")
    puppet.say("halted 1\n")
    supervisor.finish(stop)
    puppet.expect("run 1 1\nexit\n")
    assert puppet.program.status()["crashes"] == 0


def test_run_follows_ready_and_the_zeroing_of_four_words(puppet):
    zeroed = [abi.P_ONLINE, abi.P_HALTED, abi.P_FAULT, abi.P_SHUTDOWN]
    for off in zeroed:
        puppet.slot.control[off] = 9
    puppet.say("hello\nreadying 1\nready\nready 1x\nhalted 1\n")
    assert puppet.program.status()["state"] == "starting"
    assert puppet.slot.control[abi.P_LAUNCHES] == 0
    puppet.say("ready 1 and more words\n")
    puppet.expect("run 1 1\n")
    assert [puppet.slot.control[off] for off in [*zeroed, abi.P_LAUNCHES]] == [0, 0, 0, 0, 1]


def test_a_worker_of_another_abi_is_named(puppet):
    puppet.say("ready 2\n")
    assert "native ABI 2" in puppet.program.wait_for(crashes=1)["last_crash"]["message"]


def test_halting_unasked_is_a_crash(puppet):
    puppet.come_up()
    puppet.say("halted 1\n")
    assert puppet.program.wait_for(crashes=1)["last_crash"]["cause"] == "protocol"


def test_the_environment_is_the_hosts_then_the_manifests_then_the_contracts(unstarted, worker):
    supervisor = unstarted.start(env={"KEPT": "host", "BOTH": "host", "MESH_SYSTEM": "5",
                                      "WATCHDOG_USEC": "1"})
    program = supervisor.run(worker=worker, env=["BOTH=a b=c", "EMPTY="])
    names = "KEPT", "BOTH", "EMPTY", "MESH_", "MESHVISOR_EXT", "WATCHDOG"
    assert sorted(item for item in environment(program.pid) if item.startswith(names)) == [
        "BOTH=a b=c", "EMPTY=", "KEPT=host", "MESHVISOR_EXT=1", "MESH_NATIVE_ABI=1",
        "MESH_PROGRAM=test", "MESH_SYSTEM=0"]


def test_args_arrive_as_written(supervisor, worker):
    program = supervisor.run(worker=worker, args=["--x", "two words", "", "$HOME *"])
    assert proc_file(program.pid, "cmdline").split(b"\0")[1:-1] == [b"--x", b"two words", b"",
                                                                    b"$HOME *"]


def test_a_worker_leads_a_session_in_its_catalog_folder(supervisor, worker):
    pid = supervisor.run(worker=worker, folder="another-name").pid
    assert os.readlink(f"/proc/{pid}/cwd") == str(supervisor.catalog / "another-name")
    assert os.getsid(pid) == pid


def test_a_workers_descriptors_are_blocking_pipes_and_the_mailbox(supervisor):
    pid = supervisor.run(worker="plain").pid
    for fd in range(4):
        assert descriptors(pid)[fd].startswith("pipe:")
        assert not int(proc_file(pid, f"fdinfo/{fd}").split()[3], 8) & os.O_NONBLOCK
    assert os.path.samefile(f"/proc/{pid}/fd/4", supervisor.mailbox_path)


def test_the_image_outlives_its_catalog_folder(supervisor, worker):
    program = supervisor.run(worker=worker)
    program.executable.write_bytes(b"not busy, and no longer a program")
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    assert program.task(ops.OP_NEXT, 1) == 2
    shutil.rmtree(program.folder)
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    assert program.task(ops.OP_NEXT, 2) == 3


def test_a_wrapper_finds_the_files_beside_it_in_the_image(supervisor, worker):
    program = supervisor.add(script='exec "${0%/*}/real"')
    shutil.copy(abi.worker_path(worker), program.folder / TARGET / "real")
    assert os.readlink(f"/proc/{program.start().pid}/exe").startswith(str(supervisor.state))


def test_init_runs_once_for_a_view(supervisor, worker):
    program = supervisor.run(worker=worker, nodes=3)
    program.task(ops.OP_BUMP)
    for command in "restart", "stop", "start":
        program.adm(command)
    program.client.task(ops.OP_SEGV)
    assert program.task(ops.OP_BUMP) == 2
    assert program.log().count("init ran") == 1


@pytest.mark.parametrize("commands", [["reset-view"], ["stop", "reset-view", "start"],
                                      ["unload", "start"]], ids="-".join)
def test_init_runs_again_on_a_fresh_view(supervisor, worker, commands):
    program = supervisor.run(worker=worker, nodes=2)
    program.task(ops.OP_BUMP)
    for command in commands:
        program.adm(command)
    assert (program.task(ops.OP_BUMP), program.task(ops.OP_LOAD, ops.VIEW_INITS)) == (1, 1)
    assert program.log().count("init ran") == 2


def test_a_reset_waits_for_the_running_task_and_keeps_the_process(supervisor, worker):
    program = supervisor.run(worker=worker, stop_ms=FOREVER_MS)
    pid, held = program.pid, program.occupy(ops.OP_GATE, 1)
    reset = supervisor.begin_adm("reset-view", "test")
    program.wait_for(state="starting")
    entered = program.slot.view[ops.VIEW_ENTERED]
    program.open_gate(1)
    supervisor.finish(reset)
    assert (entered, program.slot.view[ops.VIEW_ENTERED]) == (1, 0)
    assert (held.reply().status, program.pid) == ("ok", pid)


def test_nothing_runs_until_init_has_completed(supervisor, worker):
    program = supervisor.add(worker=worker, nodes=2, policy="continuous", env=["INIT_AWAITS=go"])
    program.begin_start()
    program.wait_for_log("waiting for go")
    program.client.begin_task(ops.OP_BUMP)
    state = program.wait_for(queued=1)["state"]
    slot = program.slot
    seen = slot.control.get64(abi.P_RING_TAIL), slot.view[ops.VIEW_BUMPS]
    (program.folder / "go").touch()
    assert (state, seen, program.client.reply().result) == ("starting", (1, 0), 1)


def test_an_init_that_never_completed_runs_again(supervisor, worker):
    program = supervisor.add(worker=worker, env=["INIT_NEEDS=key"], **ENDLESS_BACKOFF)
    assert "SIGSEGV in init" in program.adm("start", code=5).stderr
    (program.folder / "key").touch()
    assert program.start().task(ops.OP_LOAD, ops.VIEW_INITS) == 2
