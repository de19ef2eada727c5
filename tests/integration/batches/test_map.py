"""meshadm map, and the job items that it sends."""

import errno
import json
import os
import pty
import random
import select
import signal
import struct
from pathlib import Path

import pytest

import ops
from batches import (JOBS, OBEY, RESULTS, RESUME, lines, member, next_row, parse, recorded,
                     statuses, tasks_run, wait_for_lines)
from interceptor import HOLD, Interceptor
from polling import PATIENCE_SECONDS, wait_until
from processes import proc_file
from supervisor import WINDOW

POOL = {"request_bytes": 4096, "nodes": 2, "isolation": "process"}
TO_FILES = ("--files", "--out-dir", "out", *OBEY)


def run(program, *args, **options):
    return parse(program.adm("map", *args, **options).stdout)


def begin(program, *args, input):
    """Its standard input stays open."""
    process = program.supervisor.begin_adm("map", program.name, *args, bufsize=0)
    process.stdin.write(input)
    return process


@pytest.fixture
def pool(supervisor):
    program = supervisor.run(**POOL)
    program.wait_for(online=2)
    return program


@pytest.mark.parametrize("worker, keys", [("probe", POOL), ("plain", {"request": WINDOW})])
def test_any_bytes_come_back_exactly(supervisor, worker, keys):
    program, rng = supervisor.run(worker=worker, **keys), random.Random(5)
    pieces = [b"a", b'"', b"\\", b"\n", b"\r", b"\x1b", b"\x7f", b"\xff", b"\xe2\x80",
              b"\xef\xbb\xbf", "\u00e9".encode(), "\U0001f600".encode(), b', "status": "ok"',
              b"sixteen and more plain bytes"]
    inputs = [b"".join(rng.choices(pieces, k=rng.choice([0, 1, 2, 5, 35]))) for _ in range(1500)]
    inputs += ["\u00e9\U0001f600".encode()[::-1]]
    for flags in RESULTS, RESUME:
        program.adm("map", "-0", *OBEY, *flags, input=b"\0".join(inputs))
    rows = recorded(program)
    assert [member(row, "input") for row in rows] == inputs
    assert [member(row, "output")[::-1] for row in rows] == inputs
    assert rows[-1]["output"] == "\u00e9\U0001f600" and tasks_run(program) == len(inputs)


def test_lines_as_other_systems_write_them(pool):
    rows = run(pool, input=b"\xef\xbb\xbfab\r\n\r\n\nc\0d\ne\rf\nlast")
    assert [member(row, "output") for row in rows] == [b"ba", b"", b"", b"d\0c", b"f\re", b"tsal"]
    assert run(pool) == run(pool, input=b"\xef\xbb\xbf") == []
    for text, cause in ("a\nb\n".encode("utf-16"), "UTF-16"), (b"a\rb\r", "CR alone"):
        done = pool.adm("map", input=text, code=1)
        assert cause in done.stderr and not done.stdout


def test_a_line_past_the_limit_fails_alone_and_can_be_retried(pool):
    text = lines("a" * 4096, "b" * 4097, "c" * 300_000, "d")
    pool.adm("map", *RESULTS, input=text, code=1)
    rows = recorded(pool)
    assert statuses(rows) == ["ok", "too_large", "too_large", "ok"]
    assert all("4096" in row["error"] for row in rows[1:3])
    assert rows[2]["input"] == "c" * 256 and rows[2]["input_truncated"]
    pool.revise(request_bytes=1 << 20).adm("upgrade")
    pool.adm("map", *RESULTS, "--retry-failed", input=text)
    assert [len(row["output"]) for row in recorded(pool)] == [4096, 4097, 300_000, 1]


def test_neither_a_slow_input_nor_a_slow_pipe_holds_results_back(pool):
    process = begin(pool, *OBEY, input=lines("gate", *range(500)))
    assert {next_row(process)["index"] for _ in range(500)} == set(range(1, 501))
    process.stdin.write(b"more\nhal")
    assert next_row(process)["input"] == "more"
    pool.open_gate(0)
    assert next_row(process)["input"] == "gate"
    assert parse(pool.supervisor.finish(process, input=b"f").stdout)[0]["input"] == "half"


def test_files_with_odd_names_land_under_the_folder(pool):
    here = pool.supervisor.folder
    names = [b"-dash", b"new\nline", b"\xff\xfe", b"./a//b/c", b"sp ace\r", bytes(here / "whole")]
    for number, name in enumerate(names):
        path = here / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\0\xff" * number)
    for flags in [], ["--overwrite"]:
        rows = run(pool, "-0", "--files", "--out-dir", "out", *flags, input=b"\0".join(names))
    assert [member(row, "input") for row in rows] == names
    written = {path: path.read_bytes() for path in (here / "out").rglob("*") if path.is_file()}
    assert written == {here / "out" / os.fsdecode(name).lstrip("/"): b"\xff\0" * number
                       for number, name in enumerate(names)}
    assert rows[3]["output_file"] == "out/a/b/c"


def test_a_file_that_cannot_be_read_or_placed_fails_alone(pool):
    here = pool.supervisor.folder
    for folder in "in", "out", "elsewhere":
        (here / folder).mkdir()
    for name in "in/a", "link", "kept", "good", "out/kept":
        (here / name).write_text(name)
    (here / "big").write_bytes(bytes(4097))
    os.mkfifo(here / "fifo")
    (here / "out/in").symlink_to(here / "elsewhere")
    (here / "out/link").symlink_to(here / "elsewhere/link")
    causes = {"in/../good": '".."', "in/a": "is a link", "link": "exists", "kept": "exists",
              "big": "4096", "fifo": "regular", "in": "regular", "none": "No such",
              "a\0b": "-0", "x" * 5000: "longer"}
    *bad, good = run(pool, "--files", "--out-dir", "out", input=lines(*causes, "good"), code=1)
    assert all(cause in row["error"] for cause, row in zip(causes.values(), bad, strict=True)), bad
    assert good["status"] == "ok" and (here / "out/kept").read_text() == "out/kept"
    assert not list((here / "elsewhere").iterdir())


def write(program, **texts):
    for name, text in texts.items():
        (program.supervisor.folder / name).write_text(text)


def outputs(program):
    return {path.name: path.read_text() for path in (program.supervisor.folder / "out").iterdir()}


def test_blank_lines_name_no_file_but_are_requests(pool):
    write(pool, a="ab", b="cd")
    text = b"\xef\xbb\xbf\r\na\r\n \t\n\nb\n\n"
    for flags in RESULTS, RESUME:
        assert not pool.adm("map", *TO_FILES, *flags, input=text).stderr
        assert [(row["index"], row["input"]) for row in recorded(pool)] == [(1, "a"), (4, "b")]
    assert tasks_run(pool) == 2 and len(run(pool, "-0", "--files", input=b"a\0\0")) == 1
    done = pool.adm("map", input=text)
    assert statuses(parse(done.stdout)) == ["ok"] * 6 and "3 inputs were empty" in done.stderr


def test_resuming_runs_what_has_changed_or_lost_its_output(pool):
    here, names = pool.supervisor.folder, lines("same", "edit", "lost", "gone", "bad", "mend")
    write(pool, same="ab", edit="cd", lost="ef", gone="gh", bad="ij", mend="crash")
    pool.adm("map", *TO_FILES, *RESUME, input=names, code=1)
    before = (here / "edit").stat()
    write(pool, same="ab", edit="xy", bad="crash", mend="kl")
    os.utime(here / "edit", ns=(before.st_atime_ns, before.st_mtime_ns))
    (here / "out/lost").unlink()
    (here / "gone").unlink()
    assert "differs" in pool.adm("map", *TO_FILES, *RESUME, input=names[:-2], code=1).stderr
    assert outputs(pool)["edit"] == "dc"
    for _ in range(2):
        assert "5 ok, 1 failed" in pool.adm("map", *TO_FILES, *RESUME, input=names, code=1).stderr
        assert outputs(pool) == dict(same="ba", edit="yx", lost="fe", gone="hg", mend="lk")
        assert len(recorded(pool)) == 6 and tasks_run(pool) == 10


def test_resuming_without_a_folder_runs_what_has_changed(pool):
    for text in "ab", "cd":
        write(pool, a=text, b="same")
        pool.adm("map", "--files", *OBEY, *RESUME, input=lines("a", "b"))
    assert [row["output"] for row in recorded(pool)] == ["dc", "emas"] and tasks_run(pool) == 3


def test_resuming_lines_without_hashes_goes_by_time(pool):
    here = pool.supervisor.folder
    (here / "out").mkdir()
    write(pool, a="ab", b="new", **{"out/a": "ba", "out/b": "dlo"})
    for name in "a", "out/b":
        os.utime(here / name, (1, 1))
    a, b = ({"status": "ok", "result": 2, "output_file": f"out/{name}"} for name in "ab")
    blank = {"status": "failed", "error": "the line is empty, and names no file", "started": False}
    write(pool, results="".join(json.dumps({"index": index, "input": name, **row}) + "\n"
                                for index, name, row in [(0, "a", a), (1, "", blank), (2, "b", b)]))
    pool.adm("map", *TO_FILES, *RESUME, input=b"a\n\nb", code=1)
    assert statuses(recorded(pool)) == ["ok", "failed"] and outputs(pool)["b"] == "dlo"
    (here / "out/b").unlink()
    pool.adm("map", *TO_FILES, *RESULTS, "--retry-failed", input=b"a\n\nb")
    assert outputs(pool) == dict(a="ba", b="wen") and tasks_run(pool) == 1


def test_resuming_keeps_every_file_of_the_users(pool):
    mine = {"edited": "mine", "equal": "ba", "later": "mine"}
    (pool.supervisor.folder / "out").mkdir()
    write(pool, edited="ab", equal="ab", later="ab", **{"out/equal": "ba"})
    pool.adm("map", *TO_FILES, *RESUME, input=lines("edited", "equal"), code=None)
    write(pool, edited="cd", equal="cd", **{"out/edited": "mine", "out/later": "mine"})
    for flag in "--resume", "--retry-failed":
        pool.adm("map", *TO_FILES, *RESULTS, flag, input=lines(*mine), code=1)
        assert ["was kept" in row["error"] for row in recorded(pool)] == [True] * 3
        assert outputs(pool) == mine


def test_resuming_keeps_another_inputs_output_and_the_input(pool):
    here = pool.supervisor.folder
    twin = Path(*here.parts[1:], "a")
    (here / twin).parent.mkdir(parents=True)
    write(pool, a="absolute", b="bee", **{str(twin): "relative"})
    pool.adm("map", *TO_FILES, *RESUME, input=lines(twin, here / "a"), code=1)
    (winner,) = (row for row in recorded(pool) if row["status"] == "ok")
    assert (here / "out" / twin).read_text()[::-1] == (here / winner["input"]).read_text()
    write(pool, results="")
    pool.adm("map", "--files", "--out-dir", ".", *RESUME, input=b"b", code=1)
    assert (here / "b").read_text() == "bee"


def at_syncfs(decide):
    return Interceptor(lambda call: decide() if call.name == "syncfs" else None, sparing=[])


def test_resuming_replaces_what_a_kill_left_unrecorded_unless_it_was_edited(pool):
    here, names = pool.supervisor.folder, lines("a", "b")
    write(pool, a="ab", b="cd")
    try:
        os.setxattr(here / "a", "user.test", b"")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    disk = at_syncfs(lambda: HOLD)
    process = pool.supervisor.begin_adm("map", "test", *TO_FILES, *RESUME, bufsize=0,
                                        preexec_fn=disk.install)
    process.stdin.write(names)
    wait_until(lambda: disk.held and len(outputs(pool)) == 2, "both outputs")
    process.kill()
    process.wait()
    assert recorded(pool) == []
    write(pool, a="new", **{"out/b": "mine"})
    pool.adm("map", *TO_FILES, "--results", "other", "--resume", input=b"a", code=1)
    pool.adm("map", *TO_FILES, *RESUME, input=names, code=1)
    assert statuses(recorded(pool)) == ["ok", "failed"] and outputs(pool) == dict(a="wen", b="mine")


def test_a_line_waits_for_a_sync_that_began_after_its_output(pool):
    here, names, syncs = pool.supervisor.folder, [str(n) for n in range(200)], []
    write(pool, **dict.fromkeys(names, "ab"))

    def note():
        syncs.append(({row["input"] for row in recorded(pool)}, set(os.listdir(here / "out"))))

    process = pool.supervisor.begin_adm("map", "test", *TO_FILES, *RESULTS, bufsize=0,
                                        preexec_fn=at_syncfs(note).install)
    process.stdin.write(lines(*names[:100]))
    wait_for_lines(pool, 100)
    pool.supervisor.finish(process, input=lines(*names[100:]))
    note()
    synced = [set(), *(files for _, files in syncs)]
    assert all(said <= safe for (said, _), safe in zip(syncs, synced)) and len(syncs) < 100
    assert len(recorded(pool)) == 200


def test_an_output_that_cannot_be_synced_gets_no_line(pool):
    write(pool, a="ab")
    said = pool.adm("map", *TO_FILES, *RESULTS, input=b"a", code=1,
                    preexec_fn=at_syncfs(lambda: -errno.EIO).install).stderr
    assert "Input/output error" in said and recorded(pool) == []


def test_resuming_keeps_an_old_file_that_was_moved_in_and_the_results(pool):
    here = pool.supervisor.folder
    (here / "out").mkdir()
    for path in "old", "results", "out/results", "out/old":
        (here / path).write_text("" if path == "out/results" else path)
    os.utime(here / "out/old", (1, 1))
    pool.adm("map", "--files", "--out-dir", "out", "--results", "out/results", "--resume",
             input=lines("old", "results"), code=1)
    assert statuses(parse((here / "out/results").read_bytes())) == ["failed", "failed"]
    assert (here / "out/old").read_text() == "out/old"


def test_outputs_that_meet_a_full_disk_are_left_for_later(pool):
    (pool.supervisor.folder / "a").write_text("abc")
    flags = "--files", "--out-dir", "out", *RESUME
    full = Interceptor(lambda call: -errno.ENOSPC if call.change == "link" else None)
    assert "No space" in pool.adm("map", *flags, input=b"a", code=1, preexec_fn=full.install).stderr
    pool.adm("map", *flags, input=b"a")
    assert (pool.supervisor.folder / "out/a").read_text() == "cba"


@pytest.mark.parametrize("keys", [{"request_bytes": 64}, {"request": WINDOW}])
def test_inputs_that_were_with_a_killed_supervisor_are_left_for_later(supervisor, keys):
    program, text = supervisor.run(**keys), lines("gate", *range(20))
    view = program.slot.view
    process = begin(program, *OBEY, *RESULTS, input=text)
    wait_until(lambda: view[ops.VIEW_ENTERED], "the first input to start")
    supervisor.stop(signal.SIGKILL)
    supervisor.finish(process, code=4)
    program.open_gate(0)
    supervisor.start()
    program.adm("map", *OBEY, *RESUME, input=text)
    assert statuses(recorded(program)) == ["ok"] * 21


def test_a_signal_ends_a_line_that_never_does(pool):
    with open("/dev/zero", "rb") as endless:
        process = pool.supervisor.begin_adm("map", pool.name, stdin=endless)
    wait_until(lambda: int(proc_file(process.pid, "io").split()[1]) > 1 << 24, "it to be reading")
    process.terminate()
    assert process.wait(PATIENCE_SECONDS) == -signal.SIGTERM


def test_no_file_or_socket_takes_the_place_of_a_closed_stream(pool):
    pool.adm("map", *RESULTS, input=lines("a" * 5000, "a"), code=1, preexec_fn=lambda: os.close(2))
    assert len(recorded(pool)) == 2
    for fd, stream in (0, "standard input"), (1, "standard output"):
        assert stream in pool.adm("map", input=b"a", code=1, preexec_fn=lambda: os.close(fd)).stderr


def test_a_results_file_cut_anywhere_is_completed(pool):
    rng, path, text = random.Random(7), pool.supervisor.folder / "results", lines(*range(5000))
    pool.adm("map", *OBEY, *RESULTS, input=text)
    whole, complete = path.read_bytes().splitlines(keepends=True), recorded(pool)
    for _ in range(10):
        *kept, last = rng.sample(whole, rng.randint(1, len(whole)))
        path.write_bytes(b"".join(kept) + last[:rng.choice([3, -1, rng.randrange(len(last))])])
        before = tasks_run(pool)
        pool.adm("map", *OBEY, *RESUME, input=text)
        assert recorded(pool) == complete and tasks_run(pool) - before == len(whole) - len(kept)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_batch_that_is_ended_goes_on_and_meanwhile_keeps_its_file(pool, number):
    inputs = ["gate", *map(str, range(300))]
    process = begin(pool, *OBEY, *RESULTS, input=lines(*inputs[:200]))
    wait_for_lines(pool, 199)
    assert "another meshadm map" in pool.adm("map", *RESUME, code=1).stderr
    process.send_signal(number)
    assert process.wait(PATIENCE_SECONDS) == -number
    pool.open_gate(0)
    pool.adm("map", *OBEY, *RESUME, input=lines(*inputs))
    assert [row["output"][::-1] for row in recorded(pool)] == inputs


def test_a_results_file_that_an_editor_saved_resumes(pool):
    path = pool.supervisor.folder / "results"
    pool.adm("map", *OBEY, *RESULTS, input=lines("a", "b"))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    pool.adm("map", *OBEY, *RESUME, input=lines("a", "b", "c"))
    assert statuses(parse(path.read_bytes()[3:])) == ["ok"] * 3 and tasks_run(pool) == 3


def test_a_refused_resume_runs_and_changes_nothing(pool):
    path = pool.supervisor.folder / "results"
    pool.adm("map", *RESULTS, input=lines("a", "b", "c"))
    _, b, c = sorted(path.read_bytes().splitlines(keepends=True))
    for there, flags, text, cause in [
            (b + c, RESULTS, "abc", "--resume"), (b + c + b'{"in', RESUME, "xbz", "index 2"),
            (b + c, RESUME, "ab", "ends after 2"), (b + b, RESUME, "abc", "two lines"),
            (b + b"notes\n", RESUME, "abc", "results:2"), (b"notes", RESUME, "abc", "results:1")]:
        path.write_bytes(there)
        assert cause in pool.adm("map", *OBEY, *flags, input=lines(*text), code=1).stderr
        assert path.read_bytes() == there and tasks_run(pool) == 0


def test_only_retry_failed_runs_failures_again(pool):
    text = lines("a", "crash", "silent", "b")
    for flags, total in (RESULTS, 4), (RESUME, 4), ((*RESULTS, "--retry-failed"), 6):
        assert "2 ok, 2 failed" in pool.adm("map", *OBEY, *flags, input=text, code=1).stderr
        rows = recorded(pool)
        assert statuses(rows) == ["ok", "crashed", "failed", "ok"] and tasks_run(pool) == total
    assert rows[1]["signal"] == signal.SIGSEGV and rows[1]["crash_id"]


def test_a_hundred_crashes_in_a_row_stop_it_resumably(supervisor):
    program = supervisor.run(request_bytes=64)
    text = lines(*["crash"] * 105, "a")
    assert "100 crashes" in program.adm("map", *OBEY, *RESULTS, input=text, code=5).stderr
    assert 100 <= len(recorded(program)) < 106
    program.adm("map", *OBEY, *RESUME, input=text, code=1)
    assert statuses(recorded(program)) == ["crashed"] * 105 + ["ok"]


def test_a_bystander_of_a_crash_is_not_blamed_or_run_twice(supervisor):
    program = supervisor.run(request_bytes=64, nodes=2, isolation="thread")
    process = begin(program, *OBEY, input=b"gate\n")
    wait_until(lambda: program.slot.view[ops.VIEW_ENTERED], "the gate")
    done = supervisor.finish(process, code=1, input=b"crash\n")
    assert statuses(parse(done.stdout)) == ["interrupted", "crashed"]
    assert "--retry-failed" in done.stderr and tasks_run(program) == 2


def test_busy_is_no_verdict(supervisor):
    program = supervisor.run(view_bytes=0x300000, request="0x400:0x400,0x1000:0x200000")
    process = begin(program, *OBEY, input=lines("gate", *range(60)))
    wait_until(lambda: program.status()["queued"] >= 15, "all that its responses leave room for")
    program.open_gate(0)
    assert statuses(parse(supervisor.finish(process).stdout)) == ["ok"] * 61


def test_a_stopped_program_leaves_its_inputs_for_later(pool):
    pool.adm("stop")
    assert "--resume" in pool.adm("map", *RESULTS, input=lines("a", "b"), code=1).stderr
    assert recorded(pool) == []
    pool.start().adm("map", *RESUME, input=lines("a", "b"))
    assert statuses(recorded(pool)) == ["ok", "ok"]


@pytest.mark.parametrize("keys", [{"request_bytes": 64}, {"request": WINDOW, "worker": "plain"}])
def test_inputs_that_hang_are_ended_and_none_times_out_behind_them(supervisor, keys):
    program = supervisor.run(**keys)
    done = program.adm("map", *OBEY, "--timeout", "1s", input=lines("gate", "gate", "a"), code=1)
    assert statuses(parse(done.stdout)) == ["timed_out", "timed_out", "ok"]
    program.wait_for(crashes=2, longest_task_ms=0)


def test_a_folder_needs_no_supervisor_and_nothing_stays(unstarted):
    program = unstarted.add(request_bytes=64, stop_ms=1)
    other = unstarted.add("other", script="touch ran", autostart=True)
    temp = unstarted.folder / "tmp"
    temp.mkdir()
    env = {**unstarted.env, "TMPDIR": str(temp), "TEST_SUPERVISOR": str(unstarted.folder)}
    done = unstarted.adm("map", "catalog/test/", *OBEY, "--timeout", "2s",
                         input=lines("gate", "ab"), env=env, code=1)
    assert [row.get("output") for row in parse(done.stdout)] == [None, "ba"]
    assert not unstarted.processes() and not list(temp.iterdir())

    program.revise(autostart=True)
    process = unstarted.begin_adm("map", program.folder, env=env, bufsize=0)
    process.stdin.write(b"ab\n")
    assert next_row(process)["output"] == "ba"
    process.kill()
    wait_until(lambda: not unstarted.processes() and not list(temp.iterdir()), "the clean-up")
    assert not (other.folder / "ran").exists()

    program.revise(env=["START_NEEDS=nothing"])
    assert "cannot start without" in unstarted.adm("map", program.folder, env=env, code=5).stderr
    assert "program.toml" in unstarted.adm("map", temp, code=1).stderr


def test_a_terminal_shows_progress(supervisor):
    program = supervisor.run(nodes=2, env=["TASK_GATE=3"], **JOBS)
    ours, theirs = pty.openpty()
    process = supervisor.begin_adm("map", "test", "--range", "0-3", stderr=theirs)
    shown = b""
    while b"3 done, 0 failed" not in shown or b"75%, 0:00:" not in shown:
        assert select.select([ours], [], [], PATIENCE_SECONDS)[0] and len(shown) < 10_000, shown
        shown += os.read(ours, 4096)
    program.open_gate(3)
    assert process.wait(PATIENCE_SECONDS) == 0
    os.close(ours)
    os.close(theirs)


def test_mistakes_are_named(supervisor):
    supervisor.run("narrow", policy="job")
    supervisor.run(request_bytes=64)
    for code, cause, *args in [
            (2, "--range", "test", "--range", "5-4"),
            (2, "--range", "test", "--range", f"0-{2**64}"),
            (2, "--files", "test", "--out-dir", "x"), (2, "--results", "test", "--resume"),
            (1, "policy", "test", "--range", "1-2"), (1, "--range", "narrow"),
            (1, "job_base", "narrow", "--range", f"0-{2**32}"), (3, "no such", "absent"),
            (1, "regular", "test", "--results", "/dev/null"),
            (4, "no supervisor", "test", "--socket", "none")]:
        assert cause in supervisor.adm("map", *args, code=code).stderr
    with open("/dev/full", "wb") as full:
        process = supervisor.begin_adm("map", "test", stdout=full)
    assert b"No space" in process.communicate(b"a\n")[1] and process.returncode == 1


def require_records(rows, first):
    for row in rows:
        item = first + row["index"]
        assert row["input"] == item and member(row, "output") == struct.pack("<Q", item)
        assert member(row, "payload") == struct.pack("<Q", ~item % 2**64 if item % 2 else 0)


@pytest.mark.parametrize("first", [2**32 - 151, 2**64 - 301])
def test_items_get_their_own_base_and_records(supervisor, worker, first):
    program = supervisor.run(worker=worker, nodes=3, **JOBS)
    for last, flags in (first + 200, RESULTS), (first + 300, (*RESUME, "--timeout", "1m")):
        program.adm("map", "--range", f"{first}-{last}", *flags)
    require_records(recorded(program), first)
    assert len(recorded(program)) == tasks_run(program) == 301


def test_a_task_cannot_pose_as_an_item(supervisor, worker):
    program = supervisor.run(worker=worker, **JOBS)
    assert "map --range" in program.adm("task", 254, 0, code=4).stderr
    assert tasks_run(program) == 0


def test_a_pool_whose_job_areas_change_does_not_roll(supervisor):
    program = supervisor.run(nodes=2, isolation="process", **JOBS)
    held = program.occupy(ops.OP_GATE, 1)
    waiting = program.revise(job_payload=None).begin_adm("upgrade")
    program.wait_for(online=0)
    program.open_gate(1)
    assert held.reply().status == "ok"
    supervisor.finish(waiting)


def test_an_item_waits_for_those_of_another_high_half(supervisor, worker):
    last = 2**32 - 1
    program = supervisor.run(worker=worker, nodes=2, env=[f"TASK_GATE={last}"], **JOBS)
    process = program.begin_adm("map", "--range", f"{last}-{last + 2}")
    program.wait_for_log("at gate")
    program.wait_for(queued=2)
    assert program.task(ops.OP_NEXT, 1) == 2
    program.open_gate(last)
    require_records(parse(supervisor.finish(process).stdout), last)


def test_an_item_that_fails_or_crashes_is_named_and_replays(supervisor, worker):
    program, base = supervisor.run(worker=worker, **JOBS), 5 << 32
    rows = run(program, "--range", f"{base + 990}-{base + 2010}", code=1)
    failed, crashed = (row for row in rows if row["status"] != "ok")
    assert failed["input"] == base + ops.JOB_FAILS and "R_JOB_FAIL" in failed["error"]
    item = base + ops.JOB_CRASHES
    assert f"on job item {item}" in crashed["error"] and tasks_run(program) == len(rows) == 1021
    assert supervisor.json("crashes", "--id", crashed["crash_id"])["input"]["item"] == item
    assert f"item {item}".encode() in supervisor.adm("replay", crashed["crash_id"], code=5).stdout


@pytest.mark.parametrize("options, complaint", [
    ("--files=yes", "--files takes no value"), ("--null=1", "--null takes no value"),
    ("--json=1", "--json takes no value"), ("--arg=1 -j0", "unknown option -j"),
    ("--fast=1", "unknown option --fast=1"), ("-1", "numbers cannot be negative")])
def test_a_wrong_option_is_named(unstarted, options, complaint):
    said = unstarted.adm("map", "test", *options.split(), code=2).stderr
    assert said.startswith(f"meshadm: {complaint}\n")


def test_items_run_once_each_through_upgrades(supervisor):
    program = supervisor.run(nodes=2, isolation="process", **JOBS)
    first = 2**32 - 20_000
    process = program.begin_adm("map", "--range", f"{first}-{2**32 + 900}")
    process.stdout.peek(1)  # it cannot finish until we read on
    output = b""
    for keys in {}, {"param": 1}, {"param": 2}:
        program.revise(**keys).rebuild()
        upgrading = program.begin_adm("upgrade")
        output += process.stdout.read(500_000)
        supervisor.finish(upgrading)
    rows = parse(output + process.stdout.read())
    require_records(rows, first)
    assert process.wait() == 0 and len(rows) == tasks_run(program) == 20_901
