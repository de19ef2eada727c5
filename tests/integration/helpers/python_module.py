"""The Python package as it was built, and the fixtures of its tests. It is a pytest plugin."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
from unittest import mock

import pytest

import ops
from polling import PATIENCE_SECONDS, wait_until
from supervisor import Program, built

PACKAGES = built("python")
LIBRARY = PACKAGES / "meshvisor/_native.abi3.so"
sys.path.insert(0, str(PACKAGES))

# Python cannot load a sanitized library unless ASan's own came first. This process then only
# collects the tests, and has another run them.
NEEDS_ASAN = bool(os.environ.get("SANITIZERS")) and "asan" not in os.environ.get("LD_PRELOAD", "")
if NEEDS_ASAN:
    sys.modules["meshvisor._native"] = mock.Mock(MAX_CALLS=0)

import meshvisor  # noqa: E402
from meshvisor._native import MAX_CALLS  # noqa: E402

NAME = "echo"
LIMIT = 256 * 1024
TASK_PAGES = 1024
HELD = 99  # the gate of node_held

MARKS = [pytest.mark.usefixtures("built_library"),
         # Python only prints an exception that a finalizer raises.
         pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")]


@pytest.fixture
def built_library(request):
    if NEEDS_ASAN and request.node.name != "test_everything_with_asan_preloaded":
        pytest.skip("it runs inside test_everything_with_asan_preloaded")


def run_with_asan_preloaded(module_path, *options):
    needed = subprocess.check_output(["ldd", LIBRARY], text=True)
    gccs = re.search(r"=> (\S*/libasan\S*)", needed)
    # clang links its own into programs only.
    find = f"-print-file-name=libclang_rt.asan-{os.uname().machine}.so"
    runtime = gccs[1] if gccs else subprocess.check_output(
        [*os.environ["CC"].split(), find], text=True).strip()
    if not os.path.isabs(runtime):
        pytest.skip("this compiler's ASan is not a shared library that Python could preload")
    # Python does not free everything at exit.
    env = dict(os.environ, LD_PRELOAD=runtime, ASAN_OPTIONS=":".join(["detect_leaks=0", *options]))
    subprocess.run([sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider",
                    module_path], env=env, check=True)


def serve(supervisor, plain=False, nodes=1, limit=LIMIT, **keys):
    """Runs the program NAME, and returns a client of it."""
    if plain:
        start = ops.VIEW_BYTES
        supervisor.run(NAME, "plain", nodes=nodes, view_bytes=start + 2 * limit,
                       request=f"{start}:{limit},{start + limit}:{limit}")
    else:
        supervisor.run(NAME, nodes=nodes, request_bytes=limit, **keys)
    return meshvisor.Client(NAME, supervisor.socket)


def program(supervisor):
    return Program(supervisor, NAME, supervisor.catalog / NAME)


def entered(supervisor):
    """How many calls have reached a gate or a hang."""
    return program(supervisor).slot.view[ops.VIEW_ENTERED]


def start_again(supervisor):
    program(supervisor.start()).start()


@pytest.fixture(params=["pages", "socket"])
def client(request, supervisor):
    """Once for each way that calls can travel."""
    with serve(supervisor, plain=request.param == "socket") as client:
        yield client


@pytest.fixture
def direct(supervisor):
    """Only a call on a task page can always be withdrawn."""
    with serve(supervisor) as client:
        yield client


@contextlib.contextmanager
def node_held(supervisor, client, threads):
    """Keeps a node busy, so that calls queue behind it."""
    before = entered(supervisor)
    holder = threads.submit(client.task, ops.OP_GATE, HELD, PATIENCE_SECONDS)
    try:
        wait_until(lambda: entered(supervisor) > before)
        yield
    finally:
        program(supervisor).open_gate(HELD)
    assert holder.result() == HELD


def bumps(client):
    """How often OP_BUMP ran. A node takes pages in rotation, so two calls pass any that wait."""
    client.task(ops.OP_NEXT)
    return client.task(ops.OP_LOAD, ops.VIEW_BUMPS)


def answers(supervisor):
    with contextlib.suppress(meshvisor.Busy), meshvisor.Client(NAME, supervisor.socket) as client:
        return client.task(ops.OP_NEXT) == 1


def descriptors():
    return sorted(os.listdir("/proc/self/fd"))


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE_SECONDS))


async def started(coroutines):
    """Tasks that have each run as far as their first wait."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    await asyncio.sleep(0)
    return tasks


@contextlib.asynccontextmanager
async def all_pages_taken(supervisor):
    """By clients that stay open until the pages have come back."""
    with contextlib.ExitStack() as stack:
        calls = []
        for _ in range(TASK_PAGES // MAX_CALLS):
            hog = stack.enter_context(meshvisor.Client(NAME, supervisor.socket))
            calls += await started(hog.task_async(ops.OP_GATE, 1) for _ in range(MAX_CALLS))
        yield
        program(supervisor).open_gate(1)
        await asyncio.gather(*calls)
        wait_until(lambda: answers(supervisor))
