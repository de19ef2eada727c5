"""Programs in Python: meshvisor.serve, `meshadm new --python`, and a Client of a folder."""

import sys

import pytest

import sandboxes
from hosts import Hosts, unsanitized
from polling import wait_until

pytestmark = unsanitized

HANDLER = """
def handle(request):
    if request == b"crash":
        import ctypes
        ctypes.string_at(0)
    if request == b"pid":
        import os
        return b"%d" % os.getpid()
    if request == b"pieces":
        return (piece for piece in [b"a", bytearray(b"b"), memoryview(b"c-d")[::2]])
    return {b"text": "text", b"long": bytes(65 << 20)}[request]


meshvisor.serve(handle)
"""


@pytest.fixture
def hosts(unstarted):
    hosts = Hosts(unstarted)
    unstarted.env = hosts.env | {"MESHVISOR_PYTHON": sys.executable}
    unstarted.adm("new", "--python", "catalog/hello")
    del unstarted.env["PYTHONPATH"]  # the manifest must see to that
    return hosts


def rewrite(hosts, handler=HANDLER):
    script = hosts.site.catalog / "hello/worker.py"
    script.write_text(script.read_text().partition("def handle")[0] + handler)


def test_the_new_program_serves_at_once_and_follows_its_edits(hosts):
    supervisor = hosts.site
    supervisor.watches = True
    supervisor.start().adm("wait", "hello")
    assert supervisor.adm("call", "hello", input=b"you").stdout == b"hello, you"
    status = supervisor.status()["hello"]
    assert (status["preloaded"], status["sandbox"]) == (True, sandboxes.ABI > 0)

    rewrite(hosts)
    assert "its probe, sample, failed" in supervisor.adm("upgrade", "hello", code=1).stderr
    (supervisor.catalog / "hello/sample").write_text("pid")
    with open(supervisor.catalog / "hello/worker.py", "a") as source:
        source.write("\n")
    wait_until(lambda: supervisor.adm("call", "hello", input=b"pieces").stdout == b"abcd")
    crash = supervisor.json("call", "hello", input=b"crash", code=5)["crash_id"]
    assert b"in handle" in supervisor.adm("crashes", "--id", crash).stdout
    supervisor.adm("replay", crash, code=5)


def test_a_mistake_fails_the_call_and_keeps_the_process(hosts):
    rewrite(hosts)
    done = hosts.run("""
        with meshvisor.Client("catalog/hello") as client:
            pid = client.call(b"pid")
            for request in b"other", b"text", b"long":
                try:
                    client.call(request)
                except meshvisor.Failed as error:
                    print(error)
            assert client.call(b"pid") == pid
        """)
    missing, text, long = done.stdout.splitlines()
    assert missing == "KeyError: b'other'" and "bytes-like object, not str" in text
    assert "response_bytes" in long and "in handle" in done.stderr


COUNTER = """
import threading

own, both = threading.local(), threading.Barrier(2)


def handle(request):
    both.wait()
    own.calls = getattr(own, "calls", 0) + 1
    return b"%d" % own.calls


meshvisor.serve(handle)
"""


def test_each_thread_keeps_its_local_values_from_call_to_call(hosts):
    rewrite(hosts, COUNTER)
    manifest = hosts.site.catalog / "hello/program.toml"
    manifest.write_text(manifest.read_text().replace("preload = true",
                                                     'nodes = 2\nisolation = "thread"'))
    done = hosts.run("""
        from concurrent.futures import ThreadPoolExecutor

        with meshvisor.Client("catalog/hello") as client, ThreadPoolExecutor(2) as threads:
            for _ in range(2):
                print(*map(int, threads.map(client.call, [b"", b""])))
        """)
    assert done.stdout == "1 1\n2 2\n"


def test_clients_of_one_folder_share_a_supervisor_until_the_last_closes(hosts):
    rewrite(hosts)
    hosts.run("""
        import asyncio, pathlib, pickle

        first = meshvisor.Client("./catalog/hello/")
        os.chdir("catalog")
        second = meshvisor.Client(pathlib.Path("hello"))
        os.chdir("/")
        third = pickle.loads(pickle.dumps(first))
        pid = first.call(b"pid")
        assert second.call(b"pid") == asyncio.run(third.call_async(b"pid")) == pid
        if (child := os.fork()) == 0:
            sys.exit(first.call(b"pid") == pid)
        assert os.waitpid(child, 0)[1] == 0
        first.close(), second.close()
        assert third.call(b"pid") == pid
        third.close()
        assert not os.path.exists(f"/proc/{int(pid)}")
        try:
            sys.exit(os.wait())
        except ChildProcessError:
            pass
        """)
    assert not list(hosts.temporary.iterdir())


def test_without_landlock_the_new_program_runs_unconfined(hosts):
    env = hosts.site.env | hosts.env | {sandboxes.ABI_VARIABLE: "0"}
    assert "lacks sandbox" in hosts.site.adm("new", "--python", "bare", env=env).stderr
    assert hosts.site.adm("call", "./bare", input=b"you", env=env).stdout == b"hello, you"


def test_new_says_when_python_lacks_the_package(hosts):
    env = hosts.site.env | {"MESHVISOR_PYTHON": "false"}
    assert "cannot import" in hosts.site.adm("new", "--python", "other", env=env, code=1).stderr
    assert not (hosts.folder / "other").exists()
