"""The Python module's calls and verdicts, against a real supervisor."""

import array
import asyncio
import gc
import math
import os
import pickle
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import ops
from polling import PATIENCE_SECONDS, wait_until
from python_module import (LIMIT, MARKS, MAX_CALLS, NAME, NEEDS_ASAN,
                           all_pages_taken, bumps, descriptors, entered, meshvisor, node_held, run,
                           run_with_asan_preloaded, serve, start_again, started)
from readme import SOURCE

pytest_plugins = "python_module"
pytestmark = MARKS

if NEEDS_ASAN:
    def test_everything_with_asan_preloaded():
        run_with_asan_preloaded(__file__)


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


def test_a_client_keeps_the_socket_that_the_library_found(direct, supervisor, monkeypatch):
    monkeypatch.setenv("MESHVISOR_SOCKET", "")
    os.putenv("MESHVISOR_SOCKET", str(supervisor.socket))  # which only the library sees
    with meshvisor.Client(NAME) as client:
        os.putenv("MESHVISOR_SOCKET", str(supervisor.folder / "nothing"))
        assert asyncio.run(client.task_async(ops.OP_NEXT, 1)) == 2
        with pickle.loads(pickle.dumps(client)) as copy:
            assert copy.task(ops.OP_NEXT, 2) == 3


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
    assert (error.started, error.signal, error.cause) == (True, signal.SIGABRT, "signal")
    assert error.crash_id > 0
    assert client.call(b"ab") == b"ba"


def test_interrupted(supervisor):
    with serve(supervisor, nodes=2, isolation="thread") as client, ThreadPoolExecutor() as threads:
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
    header = (SOURCE / "client-sdk/mesh/client.h").read_text()
    names = re.findall(r"^ +MESH_CALL_(\w+)", header, re.MULTILINE)
    assert meshvisor._errors.VERDICTS == {
        number: getattr(meshvisor, name.title().replace("_", ""))
        for number, name in enumerate(names) if name != "OK"}
    assert f"#define MESH_CLIENT_MAX_CALLS {MAX_CALLS}\n" in header


@pytest.mark.parametrize("kind", meshvisor._errors.VERDICTS.values())
def test_errors_pickle(kind):
    error = pickle.loads(pickle.dumps(kind("why", True, 11, 2**40, 7, "exit")))
    assert type(error) is kind and isinstance(error, meshvisor.CallError)
    assert str(error) == "why"
    assert vars(error) == dict(message="why", started=True, signal=11, crash_id=2**40, result=7,
                               cause="exit")


def test_the_sources_alone_say_what_to_do():
    done = subprocess.run([sys.executable, "-B", "-c", "import meshvisor"], text=True,
                          cwd=SOURCE / "client-sdk/python", capture_output=True)
    assert re.search("LibraryError: .*pip install", done.stderr)
