"""Types the commands of the README and the guide, on machines that are private folders."""

import contextlib
import json
import os

import pytest

import processes
import sandboxes
from nats import Network, needs_nats
from polling import wait_until
from readme import PACKAGES, PYTHON, SECTIONS, SOURCE, TEXT, Shell
from supervisor import Supervisor, built
from test_install import SANITIZERS, Installation

SET_UP, FIRST, SEVERAL = "Set up", "Run a supervisor", "Several machines"
NO_DAEMON = "A command over files", "A C worker, called from C"
HUB = "nats://hub:4222"


class Machine:
    """A home folder and a shell, in a source tree that the tests' own build stands behind."""

    def __init__(self, stack, installation):
        # Only for its folder, and its search for processes and sanitizer reports afterwards.
        site = stack.enter_context(Supervisor())
        site.state = site.folder / "mesh/state"
        self.replacements = {
            # .ci/run runs the demo, and another prefix would mean another build.
            './bootstrap demo --prefix="$HOME/.local"': f"ln -s '{built('.')}' build",
            "make -C build install": f"ln -s '{installation.bin.parent}' ~/.local"
                                     " && PATH=~/.local/bin:$PATH",  # as a login does
            " cc ": f" {os.environ.get('CC', 'cc')} -Wall -Werror {SANITIZERS} ",
        }
        if sandboxes.ABI < 1:
            self.replacements[" -- "] = " --no-sandbox -- "
        tree = site.folder / "source"
        tree.mkdir()
        (tree / "man").symlink_to(SOURCE / "man")
        variables = {name: value for name, value in site.env.items() if not name.startswith("MAKE")}
        self.shell = stack.enter_context(Shell(cwd=tree, env={
            **variables, **installation.variables, "TEST_SUPERVISOR": str(site.folder),
            "CFLAGS": f"-Wall -Wextra -Werror {SANITIZERS}"}))
        self.run = self.shell.run
        self.follow(SET_UP)

    def type(self, command):
        for shown, ours in self.replacements.items():
            command = command.replace(shown, ours)
        self.run(command)
        if command.startswith("meshvisor-nats "):
            wait_until(lambda: "taking calls" in self.shell.stderr, "the bridge")

    def follow(self, heading):
        for command in SECTIONS[heading]:
            self.type(command)
        return self

    def type_from_the_prose(self, command):
        assert f"`{command}`" in TEXT
        self.run(command)

    def greeting(self):
        return self.run("echo you | meshadm call hello")[0]

    def status(self, name):
        return json.loads(self.run(f"meshadm status {name} --json")[0])["programs"][0]


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("root"))


@pytest.fixture
def new_machine(installation):
    with contextlib.ExitStack() as stack:
        yield lambda: Machine(stack, installation)


def test_the_first_worker_is_edited_rolled_back_and_stopped(new_machine):
    machine = new_machine().follow(FIRST)
    machine.run("""sed -i 's/"hello, "/"howdy, "/' ~/mesh/programs/hello/worker.c""")
    machine.type_from_the_prose("make -C ~/mesh/programs/hello")
    wait_until(lambda: machine.greeting() == "howdy, you", "the new version")
    machine.type_from_the_prose("meshadm rollback hello")
    assert machine.greeting() == "hello, you"

    pids = machine.status("hello")["pids"]
    machine.type_from_the_prose("kill %meshvisord")
    wait_until(lambda: not any(map(processes.is_alive, pids)), "the workers to go")


def test_the_first_worker_has_room_to_greet_64_mib(new_machine):
    count = new_machine().follow(FIRST).run(
        "head -c 64M /dev/zero | meshadm call hello | wc -c")
    assert count == [str(len("hello, ") + (64 << 20))]


@pytest.mark.parametrize("heading", NO_DAEMON)
def test_a_way_in_needs_no_daemon(new_machine, heading):
    new_machine().follow(heading)


@pytest.mark.parametrize("heading", [
    heading for heading in SECTIONS
    if heading not in (SET_UP, *NO_DAEMON, FIRST, SEVERAL, PACKAGES, PYTHON)])
def test_a_section_of_the_guide_works_after_the_first(new_machine, heading):
    new_machine().follow(FIRST).follow(heading)


@pytest.fixture
def hub():
    with Network() as network:
        yield network.server.start()


@needs_nats
def test_two_machines_share_calls_and_end_with_the_same_weights(hub, new_machine):
    first, second = machines = new_machine().follow(FIRST), new_machine().follow(FIRST)
    first.replacements |= {HUB: hub.url}
    second.replacements |= {HUB: hub.url, "--rank 0/2": "--rank 1/2"}
    for command in SECTIONS[SEVERAL]:
        for machine in machines:
            machine.type(command)

    wait_until(lambda: all(machine.status("linear")["fields"]["round"] == 1000
                           for machine in machines), "the last round")
    assert [machine.status("linear")["group"]["size"] for machine in machines] == [2, 2]
    assert first.run("meshadm call linear") == second.run("meshadm call linear") != []
