"""What the daemon tells a service manager, for which a socket of the test's stands in."""

import contextlib
import os
import signal
import socket
import time

import pytest

import ops
import processes
from polling import PATIENCE_SECONDS, wait_until
from supervisor import FOREVER_MS, built

pytestmark = pytest.mark.skipif("#define HAVE_LIBSYSTEMD" not in built("config.h").read_text(),
                                reason="this build has no libsystemd")
EAGER = {"WATCHDOG_USEC": "20000"}


class Manager:
    def __init__(self, supervisor, listener):
        self.supervisor = supervisor
        self.listener = listener
        self.path = str(supervisor.folder / "notify")
        listener.bind(self.path)

    def start(self, **env):
        return self.supervisor.start(env={"NOTIFY_SOCKET": self.path, **env})

    def next(self):
        self.listener.settimeout(PATIENCE_SECONDS)
        return self.listener.recv(4096).decode()

    def read_past(self, message):
        wait_until(lambda: self.next() == message, message)

    def unread(self):
        messages = []
        self.listener.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                messages.append(self.listener.recv(4096).decode())
        return messages

    def fill_queue(self):
        """A sender has a limit of its own, so it takes a new one to tell that the queue is full."""
        with contextlib.suppress(BlockingIOError):
            while True:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                    sender.sendto(b"filler", socket.MSG_DONTWAIT, self.path)


@pytest.fixture
def manager(unstarted):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        yield Manager(unstarted, listener)


def test_it_is_ready_once_its_programs_are_loaded(unstarted, manager):
    for number in range(8):
        unstarted.add(f"p{number}", autostart=True)
    daemon = unstarted.spawn(unstarted.command(),
                             env={**unstarted.env, "NOTIFY_SOCKET": manager.path})
    assert manager.next() == "READY=1"
    assert len(list(unstarted.state.glob("images/*"))) == 8
    assert len(unstarted.status()) == 8
    daemon.terminate()
    unstarted.finish(daemon)


def test_a_daemon_that_cannot_start_is_never_ready(unstarted, manager):
    unstarted.socket.touch()
    daemon = unstarted.spawn(unstarted.command(),
                             env={**unstarted.env, "NOTIFY_SOCKET": manager.path})
    unstarted.finish(daemon, code=1)
    assert manager.unread() == []


def test_it_announces_a_stop_and_feeds_the_watchdog_all_through_it(manager):
    supervisor = manager.start(WATCHDOG_USEC="500000")
    manager.read_past("READY=1")
    program = supervisor.run(stop_ms=FOREVER_MS)
    program.occupy(ops.OP_GATE, 1)
    os.kill(supervisor.pid, signal.SIGTERM)
    try:
        manager.read_past("STOPPING=1")
        assert [manager.next(), manager.next()] == ["WATCHDOG=1"] * 2
    finally:
        program.open_gate(1)
    supervisor.wait()


def test_the_watchdog_is_fed_twice_in_its_time_and_no_more(manager):
    start = time.monotonic()
    manager.start(WATCHDOG_USEC="400000")
    for _ in range(4):
        manager.read_past("WATCHDOG=1")
    assert time.monotonic() - start > 0.79


@pytest.mark.parametrize("env", [{}, {**EAGER, "WATCHDOG_PID": "1"}, {"WATCHDOG_USEC": "soon"}])
def test_without_a_watchdog_of_its_own_it_feeds_none(manager, env):
    supervisor = manager.start(**env)
    supervisor.wait_ticks()
    supervisor.stop()
    assert manager.unread() == ["READY=1", "STOPPING=1"]


def test_a_manager_that_does_not_read_holds_nothing_up(manager):
    supervisor = manager.start(WATCHDOG_USEC="200000")
    manager.read_past("READY=1")
    manager.fill_queue()
    supervisor.wait_ticks(2)
    assert supervisor.run().task(ops.OP_NEXT, 1) == 2
    manager.unread()
    for _ in range(2):
        manager.read_past("WATCHDOG=1")
    manager.fill_queue()
    supervisor.wait_ticks(2)
    supervisor.stop()


def test_a_manager_that_is_not_there_holds_nothing_up(unstarted):
    unstarted.start(env={**EAGER, "NOTIFY_SOCKET": str(unstarted.folder / "missing")})
    unstarted.wait_ticks()
    unstarted.require_rest()


def test_workers_cannot_speak_for_the_daemon(manager):
    supervisor = manager.start(WATCHDOG_USEC="60000000")
    environment = processes.environment(supervisor.run().pid)
    assert environment and not [entry for entry in environment
                                if entry.startswith(("NOTIFY_SOCKET=", "WATCHDOG_"))]
