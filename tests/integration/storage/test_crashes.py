"""Crash reports: what they hold, what they cost, and that none is ever half there."""

import itertools
import os
import random
import shlex
import signal
import stat
from pathlib import Path

import pytest

import ops
import processes
import wire
from interceptor import HOLD, Interceptor
from polling import wait_until
from supervisor import ENDLESS_BACKOFF, WINDOW, Supervisor
from test_permissions import as_nobody

MIB = 1 << 20
BACKLOG, MOST_REPORTS, REQUEST_LIMIT, PIECE = 64, 1000, 256 * MIB, 8 * MIB


def noise(count, seed=0):
    return random.Random(seed).randbytes(count)


def crash(program):
    reply = program.client.task(ops.OP_SEGV)
    assert reply.status == "crashed"
    return reply.crash_id


def ids(supervisor, *name):
    return [report["id"] for report in supervisor.json("crashes", *name)["crashes"]]


def report(supervisor, number):
    return supervisor.json("crashes", "--id", number)


def part(supervisor, number, option, **options):
    return supervisor.adm("crashes", "--id", number, option, **options)


def stored(folder):
    """The files, and a star for each image. Call it after `meshadm crashes`, which waits."""
    return sorted("*" if path.suffix == ".image" else path.name for path in folder.iterdir()
                  if path.suffix != ".reserved")


def files_of(numbers, images=1):
    names = [f"{number}.{kind}" for number in numbers for kind in ("data", "report")]
    return sorted(names + ["*"] * (images if names else 0))


def fill_view(program, data, off=0):
    with open(program.supervisor.mailbox_path, "r+b") as file:
        file.seek(program.slot.view.base + off)
        file.write(data)


def test_a_report_has_the_cause_input_view_output_and_trace(supervisor, worker):
    program = supervisor.run(worker=worker)
    program.task(ops.OP_STORE, ops.pair(ops.VIEW_OWNED, 0x1234))
    pid = program.pid
    number = program.client.task(ops.OP_SEGV, 77).crash_id
    program.task(ops.OP_STORE, ops.pair(ops.VIEW_OWNED, 1))

    found = report(supervisor, number)
    assert found.items() >= {
        "id": number, "program": "test", "cause": "signal", "signal": signal.SIGSEGV, "pid": pid,
        "exit_status": None, "in_a_row": 1, "image": program.status()["image"], "replayable": True,
        "input_state": "kept", "view_state": "kept"}.items()
    assert found["input"].items() >= {"kind": "task", "op": ops.OP_SEGV, "arg": 77,
                                      "direct": worker == "probe"}.items()
    assert found["output"].endswith("last words: null store")
    assert [task["op"] for task in found["trace"]] == [ops.OP_INIT, ops.OP_STORE]
    view = part(supervisor, number, "--view").stdout
    assert (len(view), view[ops.VIEW_OWNED:][:2]) == (ops.VIEW_BYTES, b"\x34\x12")

    shown = supervisor.adm("crashes", "--id", number).stdout.decode()
    assert "op 25, arg 77" in shown and "| last words" in shown and f"replay {number}" in shown
    assert f"worker {pid} died of SIGSEGV" in supervisor.adm("crashes").stdout.decode()
    program.wait_for_log(f"(crash {number}); see meshadm replay {number}")


@pytest.mark.parametrize("kind, keys, size", [
    ("plain", {"request": WINDOW}, 1000), ("probe", {"request": WINDOW}, 0),
    ("probe", {"request_bytes": 1024}, 1024), ("probe", {"request_bytes": 1 << 30}, 10),
    ("probe", {"request_bytes": 1 << 30}, MIB)])
def test_the_requests_exact_bytes_are_kept(supervisor, kind, keys, size):
    program, body = supervisor.run(worker=kind, **keys), noise(size)
    number = program.client.call(body, ops.REQ_CRASH).crash_id
    program.call(noise(size, seed=1))
    assert part(supervisor, number, "--input").stdout == body
    assert report(supervisor, number)["input"]["request_bytes"] == size


def crash_on(program, body):
    """By way of meshadm, which is quicker with a large one than the test's own caller."""
    program.adm("call", "--arg", ops.REQ_CRASH, input=body, code=5)


@pytest.mark.parametrize("size", [MIB + 1, PIECE, 2 * PIECE + 1, REQUEST_LIMIT])
def test_a_large_request_is_kept_whole(supervisor, size):
    program = supervisor.run(request_bytes=1 << 30)
    body = (noise(4099) * (size // 4099 + 1))[:size]
    crash_on(program, body)
    assert supervisor.json("crashes", "--id", 1, "--timeout", "1m")["replayable"]
    assert memoryview(part(supervisor, 1, "--input").stdout) == body
    assert len(part(supervisor, 1, "--view").stdout) == ops.VIEW_BYTES


def test_a_client_that_asks_for_no_piece_gets_no_part_of_an_input(supervisor):
    crash_on(supervisor.run(request_bytes=1 << 30), bytes(PIECE + 1))
    connection = supervisor.connect()
    connection.send(wire.CRASHES, cursor=1, crash_part=1)
    assert "too large for one reply" in connection.receive().message


def test_a_large_request_waits_for_no_disk_and_is_safe_from_the_next_call(unstarted):
    interceptor = Interceptor()
    supervisor = unstarted.start(prepare=interceptor.install)
    program = supervisor.run(request_bytes=1 << 30)
    arm(supervisor, interceptor, "hold", 1)
    bodies = [noise(2 * MIB, seed) for seed in range(3)]
    for body in bodies:
        assert program.client.call(body, ops.REQ_CRASH).status == "crashed"
    for _ in range(2):
        crash_on(program, bytes(40 * MIB))
    last = crash(program)
    interceptor.release()
    assert ids(supervisor) == [*range(1, last + 1)]
    assert [part(supervisor, number, "--input").stdout for number in (1, 2, 3)] == bodies


def test_a_shutdown_waits_for_the_report_of_a_large_request(unstarted):
    interceptor = Interceptor()
    supervisor = unstarted.start(prepare=interceptor.install)
    program = supervisor.run(request_bytes=1 << 30)
    arm(supervisor, interceptor, "hold", 1)
    crash_on(program, noise(2 * MIB))
    supervisor.process.terminate()
    supervisor.wait_ticks(3)
    interceptor.release()
    supervisor.wait()
    assert part(supervisor.start(), 1, "--input").stdout == noise(2 * MIB)


def test_the_pieces_of_a_request_count_for_the_budget_and_go_with_their_report(unstarted):
    supervisor = unstarted.start("--crash-mb", "16")
    program, folder = supervisor.run(request_bytes=1 << 30), supervisor.state / "crashes"
    for size in 12 * MIB, 12 * MIB, 17 * MIB:
        crash_on(program, noise(size))
    assert ids(supervisor) == [2, 3] and report(supervisor, 3)["input_state"] == "over_budget"
    assert stored(folder) == ["*", "2.data", "2.more", "2.report", "3.report"]
    listing = supervisor.json("crashes")
    supervisor.stop()
    (folder / "4.more").mkdir()
    assert supervisor.start("--crash-mb", "16").json("crashes") == listing
    assert listing["bytes"] > 12 * MIB and "4.more" not in stored(folder)
    os.truncate(folder / "2.more/1", 100)
    assert "2.more/1 is damaged" in part(supervisor, 2, "--input", code=1).stderr
    assert "2.more/1 is damaged" in supervisor.adm("replay", 2, code=1).stderr


def test_a_request_over_the_limit_is_said_to_be(supervisor):
    program = supervisor.run(request_bytes=1 << 30)
    crash_on(program, bytes(REQUEST_LIMIT + 1))
    found = report(supervisor, 1)
    assert (found["input_state"], found["replayable"]) == ("too_large", False)
    assert found["input"]["request_bytes"] == REQUEST_LIMIT + 1
    assert "too large to keep" in part(supervisor, 1, "--input", code=1).stderr
    assert not any("replay" in line for line in program.log())


def test_the_request_of_a_caller_who_gave_up_is_kept(supervisor, worker):
    program = supervisor.run(worker=worker, request=WINDOW)
    connections = len(processes.descriptors(supervisor.pid))
    program.occupy(ops.OP_REQ, ops.REQ_GATE).process.kill()
    wait_until(lambda: len(processes.descriptors(supervisor.pid)) <= connections, "its hang-up")
    os.kill(program.pid, signal.SIGKILL)
    program.wait_for(crashes=1)
    assert part(supervisor, 1, "--input").stdout == b"held"


def test_the_culprit_is_kept_and_not_a_bystander(supervisor):
    program = supervisor.run(nodes=2, isolation="thread", request_bytes=100)
    bystander = program.occupy(ops.OP_REQ, ops.REQ_GATE)
    number = program.client.call(b"bad", ops.REQ_CRASH).crash_id
    assert bystander.reply().status == "interrupted"
    assert part(supervisor, number, "--input").stdout == b"bad"


def test_crash_data_false_keeps_the_input_and_view_off_the_disk(supervisor):
    program = supervisor.run(request=WINDOW, crash_data=False)
    number = program.client.call(noise(1000), ops.REQ_CRASH).crash_id
    found = report(supervisor, number)
    assert (found["input"], found["input_state"], found["view_state"]) == (
        None, "withheld", "withheld")
    assert (supervisor.state / f"crashes/{number}.data").stat().st_size < 40
    for option in "--input", "--view":
        assert "crash_data = false" in part(supervisor, number, option, code=1).stderr


def test_a_sparse_view_is_copied_at_once_and_stays_sparse(supervisor):
    program = supervisor.run(view_bytes=7 * MIB)
    fill_view(program, b"far", 6 * MIB + 5)
    number = crash(program)
    assert report(supervisor, number)["view_state"] == "kept"
    view = part(supervisor, number, "--view").stdout
    assert view[4096:] == bytes(6 * MIB + 5 - 4096) + b"far" + bytes(MIB - 8)
    assert os.stat(supervisor.mailbox_path).st_blocks * 512 < MIB


@pytest.mark.parametrize("on_crash, state", [("keep", "kept_late"), ("reset", "kept")])
def test_a_full_view_follows_the_restart_unless_it_is_to_be_zeroed(supervisor, on_crash, state):
    program, data = supervisor.run(view_bytes=7 * MIB, on_crash=on_crash), noise(7 * MIB)
    fill_view(program, data)
    number = crash(program)
    assert report(supervisor, number)["view_state"] == state
    assert part(supervisor, number, "--view").stdout == data


def test_output_stays_text(supervisor):
    program = supervisor.run()
    program.task(ops.OP_PRINT_BINARY)
    number = crash(program)
    shown = supervisor.adm("crashes", "--id", number).stdout.decode()
    assert "before \\x1b[2J" in shown and "\x1b" not in shown and "\0" not in shown
    assert "before \\x1b[2J" in report(supervisor, number)["earlier_output"]


def test_reports_are_chosen_by_name_and_outlive_their_program(supervisor):
    one, two = supervisor.run("one"), supervisor.run("two")
    assert [crash(one), crash(two), crash(one)] == [1, 2, 3]
    one.adm("unload")
    assert (ids(supervisor), ids(supervisor, "one"), ids(supervisor, "x")) == (
        [1, 2, 3], [1, 3], [])
    assert "another program" in supervisor.adm("crashes", "two", "--id", 1, code=1).stderr
    assert "no report of crash 4" in supervisor.adm("crashes", "--id", 4, code=1).stderr
    for mistake in ("--id", "0"), ("--id", "1x"), ("--input",):
        supervisor.adm("crashes", *mistake, code=2)


@processes.needs_root
def test_reports_are_for_administrators(unstarted):
    supervisor = unstarted.start(umask=0)
    crash(supervisor.run())
    assert ids(supervisor) == [1]
    caller = as_nobody(supervisor, in_group=True)
    for command in ("crashes",), ("crashes", "--id", 1, "--input"), ("replay", 1):
        assert "permission denied" in supervisor.adm(*command, code=4, **caller).stderr
    folder = supervisor.state / "crashes"
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o77
                   for path in (folder, *folder.rglob("*")))


def test_an_image_is_kept_once_however_often_it_is_loaded(supervisor):
    program = supervisor.run()
    crash(program)
    program.adm("unload")
    program.start().adm("task", ops.OP_SEGV, 0, code=5)
    assert ids(supervisor) == [1, 2]
    assert stored(supervisor.state / "crashes") == files_of([1, 2])


def run_heavy(supervisor, name="test"):
    """Its image is tiny, and each report has 300 KiB: three fit in a MiB."""
    real = supervisor.add(f"real-{name}").executable
    return supervisor.run(name, script=f"exec {shlex.quote(str(real))}", request_bytes=MIB)


def crash_heavily(program):
    return program.client.call(noise(300 * 1024), ops.REQ_CRASH).crash_id


def test_the_budget_takes_repeats_and_spares_the_first_and_the_latest(unstarted):
    supervisor = unstarted.start("--crash-mb", "1")
    program, folder = run_heavy(supervisor), supervisor.state / "crashes"
    for _ in range(6):
        crash_heavily(program)
        supervisor.adm("crashes")
        for path in folder.glob("*.report"):  # by the wall clock, the newest is the oldest
            os.utime(path, (0, 1e9 - int(path.stem) * 86400))
    assert ids(supervisor) == [1, 5, 6]
    assert stored(folder) == files_of([1, 5, 6])

    listing = supervisor.json("crashes")
    on_disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    assert on_disk <= listing["bytes"] <= listing["budget_bytes"] == MIB
    supervisor.stop()
    assert supervisor.start("--crash-mb", "1").json("crashes") == listing


def test_an_image_goes_with_its_last_report(unstarted):
    supervisor = unstarted.start("--crash-mb", "1")
    programs = [run_heavy(supervisor, name) for name in "abcd"]
    assert [crash_heavily(program) for program in programs] == [1, 2, 3, 4]
    assert ids(supervisor) == [2, 3, 4]
    assert stored(supervisor.state / "crashes") == files_of([2, 3, 4], images=3)


def test_a_report_that_could_never_fit_pushes_no_other_out(unstarted):
    supervisor = unstarted.start("--crash-mb", "1")
    program = run_heavy(supervisor)
    crash_heavily(program)
    program.client.call(noise(MIB), ops.REQ_CRASH)
    assert ids(supervisor) == [1, 2]
    assert report(supervisor, 2)["input_state"] == "over_budget"
    assert "--crash-mb" in supervisor.adm("replay", 2, code=1).stderr


def test_ids_are_never_used_twice(supervisor):
    assert crash(supervisor.run()) == 1
    supervisor.stop()
    supervisor.start("--crash-mb", "0")
    assert crash(supervisor.run()) == 2
    assert ids(supervisor) == stored(supervisor.state / "crashes") == []
    supervisor.stop(signal.SIGKILL)
    assert crash(supervisor.start().run()) > 2


def test_a_damaged_report_is_named_and_hides_no_other(supervisor):
    program = supervisor.run()
    assert [crash(program), crash(program)] == ids(supervisor)
    supervisor.stop()
    os.truncate(supervisor.state / "crashes/1.report", 30)
    assert ids(supervisor.start()) == [2]
    assert "1.report is damaged" in supervisor.adm("crashes", "--id", 1, code=1).stderr


def arm(supervisor, interceptor, action, step):
    """At that change to the crashes' folder. Returns a list of those so far."""
    changes = []

    def trip(call):
        if call.change in (None, "open") or f"{supervisor.state}/crashes" not in call.path:
            return None
        changes.append(call)
        if len(changes) != step:
            return None
        return HOLD if action == "hold" else interceptor.strike(action)

    supervisor.adm("crashes")
    interceptor.decide = trip
    return changes


@pytest.mark.parametrize("action", ["kill", "fail"])
def test_trouble_at_any_step_leaves_a_whole_report_or_none(action):
    outcomes = set()
    for step in itertools.count(1):
        with Supervisor() as supervisor:
            interceptor = Interceptor()
            program = supervisor.start(prepare=interceptor.install).run(request_bytes=100)
            changes = arm(supervisor, interceptor, action, step)
            program.client.call(b"input", ops.REQ_CRASH)
            supervisor.adm("crashes", code=None)
            interceptor.release()
            if len(changes) < step:
                break
            if action == "kill":
                supervisor.wait(-signal.SIGKILL)
                supervisor.start()
            listing = supervisor.json("crashes")
            found = [each["id"] for each in listing["crashes"]]
            assert stored(supervisor.state / "crashes") == files_of(found), step
            assert action == "kill" or listing["dropped"] == 1 - len(found)
            if found:
                assert part(supervisor, 1, "--input").stdout == b"input"
                supervisor.adm("replay", 1, code=5)
            outcomes.add(len(found))
            later = crash(supervisor.run("other"))
            assert later > 1 and ids(supervisor) == [*found, later]
    assert outcomes == {0, 1} and step > 15


def test_a_stuck_disk_costs_a_bounded_backlog_and_holds_up_no_restart(unstarted):
    interceptor = Interceptor()
    supervisor = unstarted.start(prepare=interceptor.install)
    program = supervisor.run(**ENDLESS_BACKOFF)
    arm(supervisor, interceptor, "hold", 1)
    for _ in range(BACKLOG + 10):
        crash(program)
    of_another_kind = program.client.task(ops.OP_ABORT).crash_id
    supervisor.adm("crashes", "--timeout", "10ms", code=6)
    interceptor.release()
    assert ids(supervisor) == [*range(1, BACKLOG + 1), of_another_kind]
    assert supervisor.json("crashes")["dropped"] == 10
    wait_until(lambda: "the disk cannot keep up" in supervisor.stderr, "the complaint")
    assert supervisor.stderr.count("has no report") == 1


def start_on_tmpfs(supervisor, size):
    """Returns the crashes' folder. It is a file system of its own, so images are copied."""
    folder = supervisor.state / "crashes"
    folder.mkdir(parents=True)
    script = f'mount -t tmpfs -o size={size} none state/crashes && exec "$@"'
    supervisor.start(wrapper=[*processes.unshare("--mount"), "sh", "-c", script, "sh"])
    return Path(f"/proc/{supervisor.pid}/root{folder}")


def test_a_crash_loop_keeps_a_bounded_number(unstarted):
    folder = start_on_tmpfs(unstarted, "64m")
    program = unstarted.run(worker="plain")
    for _ in range(MOST_REPORTS // 50 + 1):
        last = [crash(program) for _ in range(50)][-1]
        found = ids(unstarted)
    assert found == [1, *range(last - MOST_REPORTS + 2, last + 1)]
    assert stored(folder) == files_of(found)


def test_a_full_disk_loses_whole_reports_and_no_call(unstarted):
    folder = start_on_tmpfs(unstarted, "256k")
    program, filler = run_heavy(unstarted), folder / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(MIB))
    # A page more each time, so that the disk runs out at each step in turn.
    for number in itertools.count(1):
        assert program.client.call(noise(6000), ops.REQ_CRASH).crash_id == number
        if ids(unstarted):
            break
        assert stored(folder) == ["filler"] and program.call(b"ab") == b"ba"
        os.truncate(filler, filler.stat().st_size - os.sysconf("SC_PAGESIZE"))
    assert unstarted.json("crashes")["dropped"] == number - 1 > 3
    assert part(unstarted, number, "--input").stdout == noise(6000)
    wait_until(lambda: "No space left" in unstarted.stderr, "the complaint")
