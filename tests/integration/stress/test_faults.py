"""The supervisor goes on, tells the truth and leaks nothing, whichever of its calls fails.

With FAULTS=all in the environment every call is failed in turn, and otherwise a sample that SEED
chooses.
"""

import contextlib
import errno
import itertools
import os
import random
from pathlib import Path
from types import SimpleNamespace

import pytest

import cgroups
import ops
import processes
from hooked import HookedSupervisor
from interceptor import Interceptor
from polling import wait_until
from supervisor import FOREVER_MS
from sweep import ALLOCATIONS, ASKING, SPARED, Series, Sweep
from test_permissions import as_nobody
from wire import STATUS, TASK

LOAD, UNLOAD, START, RESTART, UPGRADE = 6, 7, 8, 10, 19
TAKES_ALL = os.environ.get("FAULTS") == "all"


def files_in(folder):
    return {path.relative_to(folder): path.stat().st_size
            for path in folder.rglob("*") if path.is_file()}


class Operation:
    """`attempt` returns whether it was done. After `require_done` all is as it was before."""

    KEYS = {"args": ["one"], "env": ["A=b"], "scratch_bytes": 4096, "request_bytes": 4096,
            "backoff_ms": 1, "backoff_max_ms": 1}

    def __init__(self, **keys):
        self.keys = self.KEYS | keys

    def add(self, sweep):
        self.param = 1
        self.program = sweep.supervisor.add(param=self.param, **self.keys)
        (self.program.executable.parent / "data").mkdir()
        (self.program.executable.parent / "data" / "table").write_text("beside the executable")

    def set_up(self, sweep):
        self.add(sweep)
        sweep.require(START)

    def prepare(self, sweep):
        self.pid = sweep.require(TASK, op=ops.OP_PID)

    def revise(self, **keys):
        self.param += 1
        self.program.revise(param=self.param, **keys)

    def require_serving(self, sweep, param):
        assert sweep.require(TASK, op=ops.OP_FACT, arg=ops.FACT_PARAM) == param
        pid = sweep.require(TASK, op=ops.OP_PID)
        image = Path(os.readlink(f"/proc/{pid}/exe")).parent
        assert files_in(image) == files_in(self.program.executable.parent)
        return pid

    def require_undone(self, sweep):
        self.require_serving(sweep, self.param)

    def require_done(self, sweep):
        assert self.require_serving(sweep, self.param) != self.pid


class Load(Operation):
    set_up = Operation.add

    def prepare(self, sweep):
        self.pid = None

    def attempt(self, sweep):
        self.loaded = sweep.succeeded(sweep.ask(LOAD))
        return self.loaded and sweep.succeeded(sweep.ask(START))

    def require_undone(self, sweep):
        assert sweep.ask(STATUS).status == ("ok" if self.loaded else "no_program")

    def require_done(self, sweep):
        super().require_done(sweep)
        sweep.require(UNLOAD)


class Upgrade(Operation):
    def prepare(self, sweep):
        super().prepare(sweep)
        self.revise()
        sweep.require(TASK, op=ops.OP_STORE, arg=ops.pair(ops.VIEW_BUMPS, self.param))

    def attempt(self, sweep):
        return sweep.succeeded(sweep.ask(UPGRADE))

    def require_undone(self, sweep):
        self.require_serving(sweep, self.param - 1)
        assert sweep.require(TASK, op=ops.OP_LOAD, arg=ops.VIEW_BUMPS) == self.param


class Replace(Upgrade):
    """With a new task file, and a new view that has to lie over the old one."""

    def revise(self):
        super().revise(view_abi=self.param + 1, request_bytes=8192 << self.param % 2)


class Restart(Operation):
    def attempt(self, sweep):
        return sweep.succeeded(sweep.ask(RESTART))


class Crash(Operation):
    """Of a worker that leaves an orphan, and whose image the crash reports do not have yet."""

    def prepare(self, sweep):
        self.revise()
        sweep.require(UPGRADE)
        super().prepare(sweep)
        sweep.require(TASK, op=ops.OP_GRANDCHILD)

    def attempt(self, sweep):
        return (sweep.succeeded(sweep.ask(TASK, op=ops.OP_ABORT), "crashed") and
                sweep.succeeded(sweep.ask(TASK, op=ops.OP_NEXT)))


class GuestCall(Operation):
    """By another user, for whom a page file is made, and closed again afterwards."""

    def set_up(self, sweep):
        super().set_up(sweep)
        self.guest = as_nobody(sweep.supervisor, in_group=True)

    def attempt(self, sweep):
        run = self.program.adm("task", ops.OP_NEXT, 1, code=None, **self.guest)
        status = "ok" if run.stdout == b"2\n" else "failed"
        return sweep.succeeded(SimpleNamespace(status=status, message=run.stderr))

    def require_done(self, sweep):
        def page_files():
            targets = processes.descriptors(sweep.supervisor.pid).values()
            return sum("meshvisor-pages" in target for target in targets)

        assert self.require_serving(sweep, self.param) == self.pid
        wait_until(lambda: page_files() == 1, "the guest's page file to be closed")


OPERATIONS = {
    "load": lambda: Load(),
    "upgrade": lambda: Upgrade(),
    "upgrade of the view": lambda: Replace(view_bytes=4 << 20),
    "upgrade of a pool": lambda: Upgrade(isolation="process", nodes=2, standby=True),
    "restart": lambda: Restart(),
    "restart in a cgroup": lambda: Restart(mem_mb=1 << 30, nice=1),
    "crash": lambda: Crash(),
}


def rehearse(sweep):
    """Returns what the supervisor holds between two runs."""
    for _ in range(3):
        sweep.run()
    return sweep.holdings_at_rest()


def dice():
    return random.Random(os.environ.get("SEED") or "1")


def choose(counts, sample):
    """Half are allocations. A call that is made once is as likely as one that is made often."""
    chance = dice()
    allocations = [(series, n + 1) for series in sorted(counts) if series.name in ALLOCATIONS
                   for n in range(counts[series])]
    others = [(series, chance.randint(1, counts[series])) for series in sorted(counts)
              if series.name not in ALLOCATIONS]
    return [point for points in (allocations, others)
            for point in chance.sample(points, min(len(points), sample // 2))]


def fail_each(name, counts, fail, sample=16):
    """`fail` takes a (series, number), and returns whether the operation came to it."""
    def tell_which(series, number):
        try:
            return fail((series, number))
        except Exception as error:
            error.add_note(f"after failing number {number} of {series}")
            raise

    struck = []
    if TAKES_ALL:
        for series, count in sorted(counts.items()):
            for number in itertools.count(1):
                if tell_which(series, number):
                    struck.append(series)
                elif number > count:
                    break
    else:
        struck = [series for series, number in choose(counts, sample) if tell_which(series, number)]
    allocations = sum(series.name in ALLOCATIONS for series in struck)
    print(f"\n{name}: failed {allocations} allocations and {len(struck) - allocations} other calls")
    assert struck


def leaving_as_it_was(sweep, holdings):
    def fail(chosen):
        struck = sweep.run(chosen)
        sweep.require_holdings(holdings)
        return struck

    return fail


@pytest.mark.parametrize("name", OPERATIONS)
def test_any_call_may_fail(name):
    with (cgroups.temporary() if "cgroup" in name else contextlib.nullcontext() as group,
          HookedSupervisor() as supervisor):
        sweep = Sweep(supervisor, OPERATIONS[name](), group)
        holdings = rehearse(sweep)
        assert {("loop", "allocation"), ("lane", "write"), ("child", "execve")} <= {
            (series.thread.split()[0], series.name) for series in sweep.counts}
        view_bytes = sweep.operation.program.keys["view_bytes"]
        assert (holdings["slots"], holdings["view bytes"]) == (
            (0, 0) if name == "load" else (1, view_bytes))
        fail_each(name, dict(sweep.counts), leaving_as_it_was(sweep, holdings))


@processes.needs_root
def test_any_call_for_another_users_pages_may_fail():
    with HookedSupervisor() as supervisor:
        sweep = Sweep(supervisor, GuestCall(request_bytes=64))
        fail = leaving_as_it_was(sweep, rehearse(sweep))
        counts = dict(sweep.counts)
        # Always these, which pass the file to the workers and to the guest.
        sends = Series("loop", "sendmsg", errno.ENOMEM)
        assert all(fail((sends, number + 1)) for number in range(counts[sends]))
        fail_each("guest", counts, fail, sample=6)


def test_any_allocation_of_the_first_load_may_fail():
    """Some are made only once, so each needs a new supervisor."""
    with HookedSupervisor() as supervisor:
        sweep = Sweep(supervisor, Load())
        sweep.run()
        counts = {series: count for series, count in sweep.counts.items()
                  if series.thread == "loop" and series.name in ALLOCATIONS}
        holdings = sweep.holdings_at_rest()

    def fail(chosen):
        with HookedSupervisor() as supervisor:
            sweep = Sweep(supervisor, Load())
            # What a background thread happens to have open at the start is booked too.
            booked = sweep.holdings_at_rest()["booked descriptors"]
            struck = sweep.run(chosen)
            sweep.require_holdings(holdings | {"booked descriptors": booked})
        return struck

    fail_each("first load", counts, fail, sample=12)


def test_the_loop_grows_though_libev_gets_no_memory():
    refused = []

    def refuse(call):
        if call.name == ASKING and ALLOCATIONS[call.args[1]] == "libev allocation":
            refused.append(call)
            return -errno.ENOMEM

    with HookedSupervisor() as supervisor:
        supervisor.start(prepare=Interceptor(refuse, sparing=SPARED).install)
        supervisor.order(asks=True)
        program = supervisor.run()
        program.occupy(ops.OP_GATE, 1)
        connections = [supervisor.connect() for _ in range(100)]
        for connection, arg in itertools.product(connections, range(5)):
            connection.send(TASK, name="test", op=ops.OP_NEXT, arg=arg, timeout=2 * FOREVER_MS)
        program.wait_for(queued=500)
        program.open_gate(1)
        for connection in connections:
            assert [reply.result for reply in connection.receive_all(5)] == [1, 2, 3, 4, 5]
    assert len(refused) > 5


def test_the_loop_watches_again_what_the_kernel_had_no_room_for(unstarted):
    """The second refusals are of libev's own watchers too, without which no thread is heard."""
    refusals = {"epoll_ctl": 0, "epoll_create1": 0}

    def refuse(call):
        if refusals.get(call.name):
            refusals[call.name] -= 1
            return -(errno.ENOSPC if call.name == "epoll_ctl" else errno.ENFILE)

    supervisor = unstarted.start(prepare=Interceptor(refuse, sparing=SPARED).install)
    refusals.update(epoll_ctl=20, epoll_create1=1)
    program = supervisor.run()
    assert program.client.task(ops.OP_ABORT).status == "crashed"
    assert program.task(ops.OP_NEXT, 1) == 2 and not any(refusals.values())
