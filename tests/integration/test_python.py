"""The Python module, against a real supervisor."""

import array
import asyncio
import contextlib
import gc
import importlib.util
import itertools
import math
import multiprocessing
import os
import pickle
import re
import select
import shutil
import signal
import subprocess
import sys
import threading
import venv
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import ops
import pytest
from polling import PATIENCE_SECONDS, wait_until
from supervisor import Program, built

SOURCE = Path(__file__).resolve().parents[2] / "client-sdk" / "python"
LIBRARY = built(".libs/libmesh-client.so.0")
sys.path.insert(0, str(SOURCE))

import meshvisor  # noqa: E402
from meshvisor import _errors  # noqa: E402
from meshvisor._library import MAX_CALLS  # noqa: E402

# Python only prints an exception that a finalizer raises.
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

NAME = "echo"
LIMIT = 256 * 1024
TASK_PAGES = 1024
HELD = 99  # the gate of node_held
FORK = multiprocessing.get_context("fork")

# Python cannot load a sanitized library unless ASan's own came first.
NEEDS_ASAN = bool(os.environ.get("SANITIZERS")) and "asan" not in os.environ.get("LD_PRELOAD", "")


@pytest.fixture(autouse=True)
def library(request, monkeypatch):
    if NEEDS_ASAN and request.function is not test_everything_with_asan_preloaded:
        pytest.skip("it runs inside test_everything_with_asan_preloaded")
    monkeypatch.setenv("MESHVISOR_LIBRARY", str(LIBRARY))


if NEEDS_ASAN:
    def test_everything_with_asan_preloaded():
        needed = subprocess.check_output(["ldd", LIBRARY], text=True)
        runtime = re.search(r"=> (\S*/libasan\S*)", needed)
        if not runtime:
            pytest.skip("this compiler's ASan is not a shared library that Python could preload")
        # Python does not free everything at exit.
        env = dict(os.environ, LD_PRELOAD=runtime[1], ASAN_OPTIONS="detect_leaks=0")
        subprocess.run([sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider",
                        __file__], env=env, check=True)


def serve(supervisor, plain=False, nodes=1, limit=LIMIT):
    """Runs the program NAME, and returns a client of it."""
    if plain:
        start = ops.VIEW_BYTES
        supervisor.run(NAME, "plain", nodes=nodes, view_bytes=start + 2 * limit,
                       request=f"{start}:{limit},{start + limit}:{limit}")
    else:
        supervisor.run(NAME, nodes=nodes, request_bytes=limit)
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


# Calls and their arguments


def test_a_call_returns_the_response(client):
    assert client.call(b"abc\0def", timeout=PATIENCE_SECONDS) == b"fed\0cba"
    assert client.call(b"") == b""


def test_a_task_returns_the_result(client):
    assert client.task(ops.OP_NEXT, 41) == 42
    assert client.task(ops.OP_NEXT, arg=2**31, timeout=math.inf) == 2**31 + 1


@pytest.mark.parametrize("data", [
    bytearray(b"abcd"),
    bytearray(),
    memoryview(b"abcd"),
    memoryview(bytearray(b"abcdefgh"))[2:6],
    memoryview(bytearray(b"abcdefgh"))[::2],
    array.array("I", [1, 2, 3]),
], ids=["bytearray", "empty", "read-only", "slice", "strided", "wide items"])
def test_any_bytes_like_object_is_a_request(direct, data):
    assert direct.call(data) == bytes(data)[::-1]
    assert asyncio.run(direct.call_async(data)) == bytes(data)[::-1]


def test_a_large_request(direct):
    data = os.urandom(LIMIT)
    assert direct.call(data) == direct.call(bytearray(data)) == data[::-1]


def test_an_exception_does_not_pin_the_request(direct):
    data = bytearray(b"abc")
    with pytest.raises(meshvisor.Failed) as caught:
        direct.call(data, ops.REQ_SILENT)
    data.clear()
    assert caught.value.__traceback__


@pytest.mark.parametrize("method, arguments, error, words", [
    ("call", ("text",), TypeError, "not str; encode"),
    ("call", (7,), TypeError, "bytes-like"),
    ("call", (b"", -1), ValueError, "arg"),
    ("call", (b"", 2**32), ValueError, "arg"),
    ("task", (2**32 + ops.OP_NEXT,), ValueError, "op"),
    ("task", (16.0,), TypeError, "op"),
    ("task", (ops.OP_NEXT, 0, -1), ValueError, "timeout"),
    ("task", (ops.OP_NEXT, 0, math.nan), ValueError, "timeout"),
    ("task", (ops.OP_NEXT, 0, 2**32 / 1000), ValueError, "timeout"),
    ("task", (ops.OP_NEXT, 0, "5"), TypeError, "timeout"),
])
def test_bad_arguments_are_refused(direct, method, arguments, error, words):
    with pytest.raises(error, match=words):
        getattr(direct, method)(*arguments)
    with pytest.raises(error, match=words):
        asyncio.run(getattr(direct, method + "_async")(*arguments))


def test_bad_names_are_refused(direct, supervisor):
    socket = str(supervisor.socket)
    for name, path in [(NAME + "\0x", socket), ("", socket), (NAME, socket + "\0x")]:
        with pytest.raises(ValueError, match="NUL"):
            meshvisor.Client(name, path)
    with pytest.raises(TypeError, match="name"):
        meshvisor.Client(NAME.encode(), socket)


def test_a_client_keeps_the_socket_that_it_began_with(direct, supervisor, monkeypatch, tmp_path):
    monkeypatch.chdir(supervisor.socket.parent)
    monkeypatch.setenv("MESHVISOR_SOCKET", supervisor.socket.name)
    with meshvisor.Client(NAME) as client:
        monkeypatch.chdir("/")
        monkeypatch.setenv("MESHVISOR_SOCKET", str(tmp_path / "nothing"))
        assert asyncio.run(client.task_async(ops.OP_NEXT, 1)) == 2


@pytest.mark.parametrize("close", [True, False], ids=["closed", "dropped"])
def test_a_client_leaves_no_descriptor(direct, supervisor, close):
    gc.collect()
    before = descriptors()
    client = meshvisor.Client(NAME, supervisor.socket)
    client.call(b"a")
    asyncio.run(client.call_async(b"a"))
    if close:
        client.close()
    else:
        del client
        gc.collect()
    assert descriptors() == before


def test_closing_spares_the_call_in_flight_and_refuses_later_ones(client, supervisor):
    with ThreadPoolExecutor() as threads, node_held(supervisor, client, threads):
        client.close()
        client.close()
    with pytest.raises(ValueError, match="closed"):
        client.call(b"")
    with pytest.raises(ValueError, match="closed"):
        asyncio.run(client.call_async(b""))


# Verdicts


def verdict_of(kind, client, method, *arguments, **keywords):
    """The error of a blocking call, once the same call from asyncio has had the like."""
    with pytest.raises(kind) as awaited:
        asyncio.run(getattr(client, method + "_async")(*arguments, **keywords))
    with pytest.raises(kind) as blocked:
        getattr(client, method)(*arguments, **keywords)
    assert awaited.value.signal == blocked.value.signal
    assert str(blocked.value) == blocked.value.message != ""
    return blocked.value


def test_failed(client):
    assert verdict_of(meshvisor.Failed, client, "call", b"a", ops.REQ_SILENT).started
    assert verdict_of(meshvisor.Failed, client, "task", 9999).result != 0


def test_crashed(client):
    error = verdict_of(meshvisor.Crashed, client, "task", ops.OP_ABORT)
    assert (error.started, error.signal) == (True, signal.SIGABRT)
    assert error.crash_id > 0
    assert client.call(b"ab") == b"ba"


def test_interrupted(supervisor):
    with serve(supervisor, nodes=2) as client, ThreadPoolExecutor() as threads:
        bystander = threads.submit(client.task, ops.OP_HANG, timeout=PATIENCE_SECONDS)
        wait_until(lambda: entered(supervisor) == 1)
        with pytest.raises(meshvisor.Crashed):
            client.task(ops.OP_ABORT)
        assert isinstance(bystander.exception(), meshvisor.Interrupted)
        assert bystander.exception().started


@pytest.mark.parametrize("timeout", [0, 1e-9, 0.12])
def test_timed_out(direct, supervisor, timeout):
    with ThreadPoolExecutor() as threads, node_held(supervisor, direct, threads):
        error = verdict_of(meshvisor.TimedOut, direct, "task", ops.OP_BUMP, timeout=timeout)
    assert isinstance(error, TimeoutError) and not error.started
    assert bumps(direct) == 0


def test_not_running(client, supervisor):
    supervisor.adm("stop", NAME)
    assert not verdict_of(meshvisor.NotRunning, client, "call", b"a").started


def test_no_program(direct, supervisor):
    with pytest.raises(meshvisor.NoProgram, match="absent"):
        meshvisor.Client("absent", supervisor.socket)


def test_too_large(client):
    assert not verdict_of(meshvisor.TooLarge, client, "call", bytes(LIMIT + 1)).started


def test_denied(client):
    assert not verdict_of(meshvisor.Denied, client, "task", ops.OP_INIT).started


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


def test_busy(direct, supervisor):
    async def main():
        async with all_pages_taken(supervisor):
            with pytest.raises(meshvisor.Busy) as caught:
                direct.task(ops.OP_NEXT)
            assert not caught.value.started

    run(main())


def test_disconnected_when_there_is_no_supervisor(unstarted):
    with pytest.raises(meshvisor.Disconnected, match="no supervisor") as caught:
        meshvisor.Client(NAME, unstarted.socket)
    assert not caught.value.started


def test_disconnected_and_then_reconnected(client, supervisor):
    assert asyncio.run(client.call_async(b"ab")) == b"ba"
    with ThreadPoolExecutor() as threads:
        blocked = threads.submit(client.task, ops.OP_HANG, timeout=PATIENCE_SECONDS)
        wait_until(lambda: entered(supervisor) == 1)

        async def main():
            [awaited] = await started([client.task_async(ops.OP_NEXT)])
            supervisor.stop(signal.SIGKILL)
            with pytest.raises(meshvisor.Disconnected):
                await awaited

        run(main())
        assert isinstance(blocked.exception(), meshvisor.Disconnected)
        assert blocked.exception().started
    wait_until(lambda: not supervisor.processes(), "the worker to follow its supervisor")
    assert not verdict_of(meshvisor.Disconnected, client, "call", b"a").started
    start_again(supervisor)
    assert client.call(b"ab") == asyncio.run(client.call_async(b"ab")) == b"ba"


def test_an_idle_client_does_not_notice_a_restart(client, supervisor):
    assert client.call(b"ab") == asyncio.run(client.call_async(b"ab")) == b"ba"
    supervisor.stop()
    start_again(supervisor)
    assert client.call(b"ab") == asyncio.run(client.call_async(b"ab")) == b"ba"


def test_each_status_in_the_header_has_its_class():
    header = (SOURCE.parent / "mesh" / "client.h").read_text()
    names = re.findall(r"^ +MESH_CALL_(\w+)", header, re.MULTILINE)
    assert _errors.VERDICTS == {
        number: getattr(meshvisor, name.title().replace("_", ""))
        for number, name in enumerate(names) if name != "OK"}
    assert f"#define MESH_CLIENT_MAX_CALLS {MAX_CALLS}\n" in header


@pytest.mark.parametrize("kind", _errors.VERDICTS.values())
def test_errors_pickle(kind):
    error = pickle.loads(pickle.dumps(kind("why", True, 11, 2**40, 7)))
    assert type(error) is kind and isinstance(error, meshvisor.CallError)
    assert str(error) == "why"
    assert vars(error) == dict(message="why", started=True, signal=11, crash_id=2**40, result=7)


# Threads and processes


def echoes(client, who, count=100):
    requests = [f"{who}:{i}".encode() for i in range(count)]
    return all(client.call(data, timeout=PATIENCE_SECONDS) == data[::-1] for data in requests)


def test_threads_get_their_own_answers(client):
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda who: echoes(client, who), range(8)))


def test_threads_wait_at_once(supervisor):
    with serve(supervisor, nodes=4) as client, ThreadPoolExecutor(4) as threads:
        calls = [threads.submit(client.task, ops.OP_GATE, i, PATIENCE_SECONDS) for i in range(4)]
        wait_until(lambda: entered(supervisor) == 4)
        for i in reversed(range(4)):
            program(supervisor).open_gate(i)
            assert calls[i].result() == i


def test_a_child_and_its_parent_share_a_client(client):
    def both_ways(who):
        assert echoes(client, who)
        assert run(client.call_async(b"ab")) == b"ba"

    both_ways("before")
    child = FORK.Process(target=both_ways, args=["child"], daemon=True)
    child.start()
    both_ways("parent")
    child.join(PATIENCE_SECONDS)
    assert child.exitcode == 0
    both_ways("after")


def test_a_fork_leaves_the_parents_calls_alone(supervisor):
    def in_child():
        assert echoes(client, "child")
        assert run(client.call_async(b"ab")) == b"ba"
        client.close()
        gc.collect()

    async def main():
        [awaited] = await started([client.task_async(ops.OP_GATE, 1)])
        wait_until(lambda: entered(supervisor) == 2)
        child = FORK.Process(target=in_child, daemon=True)
        child.start()
        child.join(PATIENCE_SECONDS)
        assert child.exitcode == 0
        program(supervisor).open_gate(1)
        assert await awaited == 1

    with serve(supervisor, nodes=3) as client, ThreadPoolExecutor() as threads:
        with node_held(supervisor, client, threads):
            run(main())


def test_clients_and_errors_cross_a_process_pool(direct):
    with ProcessPoolExecutor(2, FORK) as processes:
        assert list(processes.map(direct.call, [b"ab", b"cd"])) == [b"ba", b"dc"]
        error = processes.submit(direct.task, ops.OP_ABORT).exception()
    assert isinstance(error, meshvisor.Crashed) and error.signal == signal.SIGABRT


# Ctrl-C

INTERRUPTED_SCRIPT = """
import asyncio, signal, sys, meshvisor
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
client = meshvisor.Client(sys.argv[1])
try:
    {call}
except KeyboardInterrupt:
    print("interrupted", flush=True)
print(client.call(b"ab").decode())
"""


def interrupt(script):
    script.send_signal(signal.SIGINT)
    assert select.select([script.stdout], [], [], PATIENCE_SECONDS)[0]
    assert script.stdout.readline() == "interrupted\n"


@contextlib.contextmanager
def running_script(supervisor, call):
    command = [sys.executable, "-B", "-c", INTERRUPTED_SCRIPT.format(call=call), NAME]
    env = dict(os.environ, PYTHONPATH=str(SOURCE), MESHVISOR_SOCKET=str(supervisor.socket))
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as script:
        try:
            yield script
            assert script.communicate(timeout=PATIENCE_SECONDS) == ("ba\n", None)
        finally:
            script.kill()


each_way = pytest.mark.parametrize(
    "way", ["client.task({})", "asyncio.run(client.task_async({}))"], ids=["blocking", "asyncio"])


@each_way
def test_ctrl_c_interrupts_a_running_call(client, supervisor, way):
    with running_script(supervisor, way.format(f"{ops.OP_GATE}, 1")) as script:
        wait_until(lambda: entered(supervisor) == 1)
        interrupt(script)
        program(supervisor).open_gate(1)


@each_way
def test_ctrl_c_withdraws_a_queued_call(direct, supervisor, way):
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as scripts:
        with node_held(supervisor, direct, threads):
            script = scripts.enter_context(running_script(supervisor, way.format(ops.OP_BUMP)))
            program(supervisor).wait_for(queued=1)
            interrupt(script)
    assert bumps(direct) == 0


@contextlib.contextmanager
def interrupt_at(step):
    """Raises KeyboardInterrupt before the module's step-th bytecode. Yields [True] if it did."""
    steps, fired, folder = itertools.count(), [], str(SOURCE)

    def on_call(frame, *_):
        # Python drops what a finalizer raises.
        if frame.f_code.co_filename.startswith(folder) and not in_finalizer(frame):
            frame.f_trace_opcodes = True
            return on_step

    def on_step(frame, event, _):
        if event == "opcode" and next(steps) == step:
            fired.append(True)
            raise KeyboardInterrupt
        return on_step

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield fired
    except KeyboardInterrupt:
        assert fired
    finally:
        sys.settrace(before)


def in_finalizer(frame):
    return "__del__" in (frame.f_code.co_name, frame.f_back.f_code.co_name)


def test_an_interrupt_between_any_two_bytecodes_of_a_call(client, supervisor):
    gc.collect()
    before = descriptors()
    for step in itertools.count():
        with meshvisor.Client(NAME, supervisor.socket) as fresh:
            with interrupt_at(step) as fired:
                fresh.call(b"lost")
                fresh.call(bytearray(b"lost"))
            assert fresh.call(b"ab", timeout=PATIENCE_SECONDS) == b"ba"
        if not fired:
            break
    gc.collect()
    assert step > 50 and descriptors() == before


# Interrupted in the right place, any coroutine is never awaited.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_interrupt_between_any_two_bytecodes_of_an_await(direct):
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        def finish(awaitable):
            return loop.run_until_complete(asyncio.wait_for(awaitable, PATIENCE_SECONDS))

        for step in itertools.count():
            calls = [loop.create_task(direct.task_async(ops.OP_NEXT, i)) for i in range(2)]
            everything = asyncio.gather(*calls, return_exceptions=True)
            with interrupt_at(step) as fired:
                loop.run_until_complete(everything)
            for i, outcome in enumerate(finish(everything)):
                assert outcome == i + 1 or isinstance(
                    outcome, (KeyboardInterrupt, meshvisor.Disconnected))
            assert finish(direct.call_async(b"ab")) == b"ba"
            if not fired:
                break
    assert step > 50


# asyncio


def test_many_awaits_over_successive_loops(client):
    requests = [str(i).encode() for i in range(MAX_CALLS + 50)]

    async def main():
        responses = await asyncio.gather(*map(client.call_async, requests))
        assert responses == [data[::-1] for data in requests]
        assert await client.task_async(ops.OP_NEXT, 1) == 2
        assert threading.active_count() == threads

    threads = threading.active_count()
    for _ in range(3):
        run(main())


def test_more_large_awaits_than_the_supervisor_has_room_for(supervisor):
    data = os.urandom(1024 * 1024)
    expected = data[::-1]

    async def echo():
        return await client.call_async(data) == expected

    async def main():
        return await asyncio.gather(*(echo() for _ in range(MAX_CALLS + 10)))

    with serve(supervisor, plain=True, limit=len(data)) as client:
        assert all(run(main()))


def test_loops_in_several_threads(client):
    async def main(base):
        numbers = range(base, base + 100)
        results = await asyncio.gather(*(client.task_async(ops.OP_NEXT, n) for n in numbers))
        return results == [n + 1 for n in numbers]

    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(lambda base: run(main(base)), [0, 1000, 2000]))


def test_cancelled_calls_never_run(direct, supervisor):
    async def main():
        calls = await started(direct.task_async(ops.OP_BUMP) for _ in range(MAX_CALLS + 10))
        [last] = await started([direct.task_async(ops.OP_NEXT, 1)])
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        assert all(call.cancelled() for call in calls)
        program(supervisor).open_gate(HELD)
        assert await last == 2

    with ThreadPoolExecutor() as threads, node_held(supervisor, direct, threads):
        run(main())
    assert bumps(direct) == 0


def test_a_cancelled_calls_late_reply_reaches_nobody(client, supervisor):
    async def main():
        [first] = await started([client.call_async(b"first", ops.REQ_GATE)])
        wait_until(lambda: entered(supervisor) == 1)
        [second] = await started([client.call_async(b"ab")])
        first.cancel()
        await asyncio.wait([first])
        program(supervisor).open_gate(ops.REQ_GATE)
        assert await second == b"ba"

    run(main())


def test_a_timeout_runs_while_a_call_waits_its_turn(direct, supervisor):
    async def main():
        calls = await started(direct.task_async(ops.OP_GATE, 1) for _ in range(MAX_CALLS))
        with pytest.raises(meshvisor.TimedOut) as caught:
            await direct.task_async(ops.OP_BUMP, timeout=0.01)
        assert not caught.value.started
        program(supervisor).open_gate(1)
        await asyncio.gather(*calls)

    run(main())
    assert bumps(direct) == 0


def test_pages_held_by_cancelled_calls_make_others_wait_rather_than_fail(supervisor):
    async def main():
        running = await started(client.task_async(ops.OP_GATE, 1) for _ in range(4))
        wait_until(lambda: entered(supervisor) == 4)
        calls = await started(client.task_async(ops.OP_NEXT, i) for i in range(2 * MAX_CALLS))
        for call in running:
            call.cancel()
        await asyncio.wait(running)
        program(supervisor).open_gate(1)
        assert await asyncio.gather(*calls) == list(range(1, 2 * MAX_CALLS + 1))

    with serve(supervisor, nodes=4) as client:
        run(main())


def test_awaits_end_when_there_is_never_room(direct, supervisor):
    async def main():
        async with all_pages_taken(supervisor):
            calls = [direct.task_async(ops.OP_NEXT) for _ in range(20)]
            errors = await asyncio.gather(*calls, return_exceptions=True)
        assert {type(error) for error in errors} == {meshvisor.Busy}

    run(main())


def test_a_loop_that_is_dropped_with_its_calls(direct, supervisor):
    with ThreadPoolExecutor() as threads, node_held(supervisor, direct, threads):
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)  # it would report the pending tasks
        loop.run_until_complete(started(direct.task_async(ops.OP_BUMP) for _ in range(3)))
        loop.close()
        del loop
        gc.collect()
    assert run(direct.task_async(ops.OP_NEXT, 1)) == 2
    assert bumps(direct) == 0


# Installation


def python(executable, code, **variables):
    env = {name: value for name, value in os.environ.items()
           if name not in ("MESHVISOR_LIBRARY", "PYTHONPATH")}
    return subprocess.run([executable, "-B", "-c", code], env=env | variables, cwd="/", text=True,
                          capture_output=True, timeout=PATIENCE_SECONDS)


def test_a_missing_library_says_what_to_do(tmp_path):
    done = python(sys.executable, f"import meshvisor; meshvisor.Client('a', '{tmp_path}/s')",
                  PYTHONPATH=str(SOURCE), MESHVISOR_LIBRARY=str(tmp_path / "absent.so"))
    assert re.search("LibraryError: .*absent.so.*make install", done.stderr)


def test_pip_installs_it(direct, supervisor, tmp_path):
    for module in ("pip", "setuptools", "wheel"):
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is not installed")
    # A copy, since pip builds in place. `make distcheck` leaves the sources read-only.
    copy = shutil.copytree(SOURCE, tmp_path / "source", copy_function=shutil.copyfile)
    for folder, _, _ in os.walk(copy):
        os.chmod(folder, 0o700)
    prefix = tmp_path / "venv"
    venv.create(prefix, system_site_packages=True)
    executable = prefix / "bin" / "python"
    subprocess.run([executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-cache-dir",
                    "--no-build-isolation", "--ignore-installed", copy], check=True)
    assert list(prefix.glob("lib/*/site-packages/meshvisor/py.typed"))

    code = f"import meshvisor; print(meshvisor.Client('{NAME}', '{supervisor.socket}').call(b'ab'))"
    assert python(executable, code, LD_LIBRARY_PATH=str(LIBRARY.parent)).stdout == "b'ba'\n"
    shutil.copy(LIBRARY, prefix / "lib")
    assert python(executable, code).stdout == "b'ba'\n"
