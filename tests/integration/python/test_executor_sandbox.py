"""A sandboxed meshvisor.Executor: what its tasks can reach, and what its caller believes."""

import collections
import json
import os
import pickle
import random
import socket
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

import tasks
from hosts import PACKAGES, Hosts, unsanitized
from plain_values import LEAVES, random_value, same
from readme import SOURCE
from sandboxes import ABI_VARIABLE, needs_landlock

pytestmark = unsanitized

if not os.environ.get("SANITIZERS"):
    sys.path.insert(0, str(PACKAGES))
    import meshvisor
    from meshvisor import _plain


@pytest.fixture(scope="module")
def pool():
    with meshvisor.Executor(1, sandbox=True, preload=["tasks", "numpy", "tempfile"]) as pool:
        yield pool


@needs_landlock
def test_a_task_reaches_only_what_it_was_given(tmp_path):
    for name in "secret", "given", "out":
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = [(open, tmp_path / "secret/file"), (open, tmp_path / "given/file"),
                    (open, tmp_path / "given/file", "w"), (open, tmp_path / "out/new", "w"),
                    (os.kill, os.getpid(), 0), (socket.create_connection, server.getsockname())]

        def allowed(**options):
            with meshvisor.Executor(1, **options) as pool:
                return [pool.submit(tasks.attempt, *each).result() == "allowed"
                        for each in attempts]

        assert allowed() == [True] * 6
        assert allowed(sandbox=True) == [False] * 6
        assert allowed(sandbox=True, read_paths=[tmp_path / "given"], network=True,
                       write_paths=[tmp_path / "out"]) == [False, True, False, True, False, True]


@needs_landlock
def test_of_the_scripts_folder_only_modules_can_be_read(unstarted):
    hosts = Hosts(unstarted)
    modules = [f"many{number}.py" for number in range(300)]
    for name in [".env", "notes.txt", "keys/id", "space/data.txt", "space/inner.py", "module.py",
                 "package/__init__.py", "package/part.py", "odd \udcff.py", *modules]:
        (hosts.folder / name).parent.mkdir(exist_ok=True)
        (hosts.folder / name).write_text("VALUE = 1\n")
    done = hosts.run("""
        import space

        def imports():
            import many299, module, package.part, space.inner
            return many299.VALUE + module.VALUE + package.part.VALUE + space.inner.VALUE

        with meshvisor.Executor(1, sandbox=True) as pool:
            print(pool.submit(imports).result(), pool.submit(os.getenv, "SECRET").result())
            for name in ".env", "notes.txt", "keys/id", "space/data.txt":
                assert type(pool.submit(open, name).exception()) is PermissionError
            assert type(pool.submit(os.listdir).exception()) is PermissionError
        """, env={"SECRET": "1"})
    assert done.stdout == "4 None\n"
    hosts.await_nothing_left()


def test_a_folder_with_too_many_modules_is_named(tmp_path, monkeypatch):
    for number in range(400):
        (tmp_path / f"{'m' * 200}{number}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=f"{tmp_path}; move"):
        meshvisor.Executor(1, sandbox=True)


@needs_landlock
def test_each_process_has_a_temporary_folder_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "early.py").write_text("import tempfile\ntempfile.gettempdir()")
    monkeypatch.syspath_prepend(tmp_path)

    def folder():
        import tempfile

        return os.path.dirname(tempfile.mkstemp()[1]), os.environ["HOME"]

    with meshvisor.Executor(1, sandbox=True, preload=["early"], max_tasks_per_child=1) as pool:
        first, second = pool.submit(folder).result(), pool.submit(folder).result()
    assert first[0] == first[1] != second[0] == second[1]


def test_a_kernel_without_landlock_refuses_the_pool(monkeypatch):
    monkeypatch.setenv(ABI_VARIABLE, "0")
    with pytest.raises(meshvisor.Failed, match="Landlock"):
        meshvisor.Executor(1, sandbox=True)


@needs_landlock
def test_plain_data_comes_back_as_it_was(pool):
    chance = random.Random(2)
    for value in *LEAVES, *(random_value(chance) for _ in range(200)):
        assert same(pool.submit(tasks.same, value).result(), value)


@needs_landlock
@pytest.mark.parametrize("call, words", [
    ((Path, "a"), "not pathlib.PosixPath"), ((collections.Counter,), "not collections.Counter"),
    ((numpy.array, [None]), "without objects"), ((tasks.OnLoad, abs, 1), "not tasks.OnLoad"),
    ((lambda: (items := []).append(items) or items,), "contain itself"),
    ((lambda: numpy.zeros(1, "u1,u1")[["f1", "f0"]],), "out of order"),
], ids=["path", "subclass", "objects", "code", "circle", "fields"])
def test_any_other_result_is_a_clear_error(pool, call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        pool.submit(*call).result()


@needs_landlock
def test_an_exception_is_a_builtin_one_or_failed(pool):
    error = pool.submit(open, "/no/such").exception()
    assert (type(error), error.filename) == (FileNotFoundError, "/no/such")
    error = pool.submit(tasks.throw, tasks.Picky, 7, "\x1b[2J").exception()
    assert (type(error), str(error)) == (meshvisor.Failed, "tasks.Picky: 7 at \\x1b[2J")
    assert "in throw" in str(error.__cause__) and "\x1b" not in str(error.__cause__)
    for kind in SystemExit, KeyboardInterrupt, StopIteration, SyntaxError:
        assert type(pool.submit(tasks.throw, kind).exception()) is meshvisor.Failed


def forge(reply):
    """In a worker: makes this the next task's reply."""
    worker = sys._getframe(1).f_locals["self"]
    honest = worker._encode

    def once(_):
        worker._encode = honest
        return reply

    worker._encode = once


@needs_landlock
def test_a_worker_that_forges_its_reply_runs_nothing_in_the_caller(pool, tmp_path):
    def forged(reply):
        pool.submit(type(forge)(forge.__code__, {"sys": sys}), reply).result()
        return pool.submit(int)

    code = pickle.dumps(tasks.OnLoad(os.mkdir, tmp_path / "ran"))
    for reply in (code,), (), (b"1\0", b"small"):
        assert isinstance(forged(reply).exception(), meshvisor.Failed)
    assert not (tmp_path / "ran").exists()
    assert forged((b"[7]\0",)).result() == [7]


EIGHT = {"bytearray": {"bytes": 8}}


@pytest.mark.parametrize("tree", [
    {"bytes": 9}, {"bytes": -1}, [{"bytes": 8}, {"bytes": 8}], {"bytearray": 10**12},
    {"buffer": None}, {"array": ["b", 10**12]}, {"error": ["exec", "1"]}, {"error": ["SystemExit"]},
    {"numpy": ["|O", [1], EIGHT, False]}, {"numpy": [[["a", "|O"]], [1], EIGHT, False]},
    {"numpy": ["<f8", [10**9], EIGHT, False]}, {"numpy": ["<f8", [10**9], None, False]},
    {"numpy": ["|S0", [10**10], {"bytearray": {"bytes": 0}}, False]},
    {"range": [10**12]}, {"error": ["SyntaxError", "", ["", 1, 1, "abc", 1, 10**12]]},
    {"numpy": [{"tuple": ["u1", {"bytes": 0}]}, [8], EIGHT, False]},
    {"dict": [1]}, {"other": []}, {},
    {"error": ["UnicodeDecodeError", "", {"bytes": 1}, -2**40, 1 - 2**40, ""]},
    {"numpy": ["<M8[s/0]", [1], EIGHT, False]}, {"numpy": ["<M8[0s]", [1], EIGHT, False]},
    {"numpy": [[["a", "<u8"], ["b", [], [2] * 30]], [1], EIGHT, False]},
    {"numpy": ["<U1073741826", [1], EIGHT, False]}, {"numpy": ["<U2", [], EIGHT, True]},
    {"numpy": [[["a", ">U1", [2]]], [1], EIGHT, False]},
], ids=lambda tree: json.dumps(tree)[:40])
def test_a_reply_that_would_harm_the_caller_is_refused(tree):
    with pytest.raises(meshvisor.Failed, match="not plain data"):
        _plain.decode(json.dumps(tree).encode() + b"\0" + b"\x7f" * 8, buffers=())


def test_a_builtin_that_is_no_error_is_not_touched(recwarn):
    with pytest.raises(meshvisor.Failed, match="no builtin exception"):
        _plain.decode(b'{"error": ["NotImplemented"]}\0', buffers=())
    assert not recwarn.list


def keys_of_one_hash():
    return {"set": [{"int": hex(i * (2**61 - 1))} for i in range(20_000)]}


def keys_on_one_path():
    """They fill the slots that a dict tries one after another, and then start over and over."""
    slots = [0]
    while len(slots) < 40_000:
        slots.append((5 * slots[-1] + 1) % 2**16)
    keys = [2**16, *slots[1:], *[0] * 20_000]
    return {"dict": [item for key in keys for item in (key, 0)]}


@pytest.mark.parametrize("make_tree", [keys_of_one_hash, keys_on_one_path])
def test_keys_that_collide_cannot_stall_the_caller(make_tree, monkeypatch):
    monkeypatch.setattr(_plain, "_TIME_PER_BYTE", 0)
    monkeypatch.setattr(_plain, "_SPARE_TIME", 0.1)
    assert len(_plain.decode(json.dumps({"set": [*range(20_000)]}).encode() + b"\0", buffers=()))
    with pytest.raises(meshvisor.Failed, match="keys collide"):
        _plain.decode(json.dumps(make_tree()).encode() + b"\0", buffers=())


def test_a_long_number_is_refused_though_the_caller_has_lifted_pythons_limit():
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        assert _plain.decode(b"-12\0", buffers=()) == -12
        with pytest.raises(meshvisor.Failed, match="too long a number"):
            _plain.decode(b"9" * 10_000 + b"\0", buffers=())
    finally:
        sys.set_int_max_str_digits(limit)


def test_nesting_cannot_overflow_the_callers_stack():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10**8)
    try:
        with pytest.raises(meshvisor.Failed, match="nested"):
            _plain.decode(b'["]]]\\"]",' * 10**6 + b"\0", buffers=())
    finally:
        sys.setrecursionlimit(limit)


def test_a_damaged_reply_is_a_value_or_failed():
    fuzzer = SOURCE / "tests/integration/helpers/reply_fuzzer.py"
    env = os.environ | {"PYTHONPATH": str(PACKAGES), "SEED": "1", "OPENBLAS_NUM_THREADS": "1"}
    outcomes = json.loads(subprocess.check_output([sys.executable, "-B", fuzzer], env=env))
    assert min(outcomes["decoded"], outcomes["refused"]) > 100 and outcomes["damaged"] > 10


@needs_landlock
def test_the_pillow_example_survives_its_samples(unstarted):
    pytest.importorskip("PIL")
    hosts, examples = Hosts(unstarted), SOURCE / "client-sdk/python/examples"
    for script, *args in ["samples.py", "in"], ["thumbnails.py", "in", "out"]:
        done = unstarted.finish(unstarted.spawn([sys.executable, examples / script, *args],
                                                env=hosts.env))
    assert sorted(line.split(": ")[:2] for line in done.stdout.decode().splitlines()) == [
        ["'endless.jpeg'", "TimedOut"], ["'good.jpeg'", "ok"], ["'good.png'", "ok"],
        ["'truncated.jpeg'", "OSError"], ["'truncated.png'", "OSError"]]
    assert (hosts.folder / "out/good.jpeg.png").read_bytes().startswith(b"\x89PNG")
    hosts.await_nothing_left()
