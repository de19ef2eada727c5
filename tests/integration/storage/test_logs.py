"""Log files: rotation, compression and pruning, and `meshadm logs` across them."""

import errno
import json
import os
import random
import re
import signal
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

import ops
import processes
from interceptor import HOLD, Interceptor
from polling import wait_until
from processes import PipeReader
from supervisor import ENDLESS_BACKOFF, FOREVER_MS

ALL = ("--log-size", "64K", "--log-keep", "1000", "--log-rate", "0")
NUMBER = re.compile(rb"\]: (\d+)\n")
# With the rest of a line, more than the supervisor keeps of a log in memory.
MANY = 12_000


@pytest.fixture(scope="module")
def wall_clock(tmp_path_factory):
    """The environment that preloads tests/tools/wall_clock.c."""
    library = tmp_path_factory.mktemp("clock") / "wall_clock.so"
    subprocess.run([*os.environ["CC"].split(), "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library,
                    Path(__file__).parent / "../../tools/wall_clock.c"], check=True)
    return {"LD_PRELOAD": str(library),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}


class Printer:
    """A program that prints what it is told to, and never gets ready."""

    def __init__(self, supervisor, name="test"):
        # Open both ways, so that it does not end, and add lines about that, when our end closes.
        self.program = supervisor.add(name, script="exec cat <>fifo", ready_ms=FOREVER_MS,
                                      stop_ms=1)
        fifo = self.program.folder / "fifo"
        if not fifo.exists():  # after a restart of the supervisor, it may be reading that already
            os.mkfifo(fifo)
        self.program.begin_start()
        self.pipe = open(fifo, "wb", buffering=0)

    def send(self, first, last):
        self.pipe.write(b"".join(b"%d\n" % number for number in range(first, last + 1)))

    def print(self, first, last):
        """In pieces that the backlog can hold, so that none is dropped however slow the disk."""
        for start in range(first, last + 1, 4000):
            end = min(start + 3999, last)
            self.send(start, end)
            wait_until(lambda: numbers(self.program.adm("logs", "-n", 1).stdout) == [end])
            folder = self.program.supervisor.state / "logs"
            if folder.exists():
                wait_until(lambda: f"]: {end}\n".encode() in
                           read(folder / f"{self.program.name}.log"))
        return self

    def unload(self):
        """After this, no line can come and cause another rotation."""
        self.program.adm("unload")
        log = self.program.supervisor.state / f"logs/{self.program.name}.log"
        wait_until(lambda: read(log).endswith(b": unloaded\n"))


def read(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def numbers(text):
    return list(map(int, NUMBER.findall(text)))


def span(first, last):
    return list(range(first, last + 1))


def rotated(folder, keep=None):
    """The rotated files, oldest first, once all are compressed and pruned."""
    def settled():
        files = sorted(folder.glob("test.*-*"))
        return all(path.suffix == ".zst" for path in files) and keep in (None, len(files)) and files

    # A file that is being renamed can escape one listing.
    return wait_until(lambda: (files := settled()) and files == settled() and files, "compression")


def unpack(files):
    return subprocess.run(["zstd", "-dc", *files], check=True, capture_output=True).stdout


def read_numbers_until(reader, last):
    found = []
    while not found or found[-1] != last:
        found += numbers(reader.line().encode() + b"\n")
    return found


def test_files_are_rotated_compressed_and_pruned(unstarted):
    supervisor = unstarted.start("--log-size", "4K", "--log-keep", "3")
    folder = supervisor.state / "logs"
    (folder / "test.1-2.log").write_text("not ours")
    Printer(supervisor).print(1, 2000).unload()
    (folder / "test.1-2.log").unlink()
    files = rotated(folder, keep=3)
    for path in files:
        assert 3800 < len(unpack([path])) <= 4096, files
    assert b"XXH64" in subprocess.run(["zstd", "-lv", files[0]], capture_output=True).stdout
    kept = numbers(unpack(files) + read(folder / "test.log"))
    assert kept == span(kept[0], 2000)
    supervisor.stop()
    result = supervisor.start().adm("logs", "test")
    assert numbers(result.stdout) == kept and not result.stderr


@pytest.mark.parametrize("flag, value", [
    ("--log-size", "1023"), ("--log-size", "2G"), ("--log-size", "4KB"), ("--log-keep", "0"),
    ("--log-keep", "-1"), ("--log-rate", "fast"), ("--log-rate", "99999999999999999999G")])
def test_bad_limits_are_refused(unstarted, flag, value):
    result = unstarted.finish(unstarted.spawn(unstarted.command(flag, value)), code=2)
    assert f"{flag} takes" in result.stderr


def test_logs_are_merged_across_rotations_and_restarts(unstarted):
    """Also the last N lines, for seeded N, against the whole."""
    dice, last, owners = random.Random(1), 0, {}
    for _ in range(2):
        supervisor = unstarted.start(*ALL)
        printers = [Printer(supervisor, name) for name in ("a", "b")]
        for count in 1, MANY, *(dice.randrange(1, 2000) for _ in range(4)):
            printer = dice.choice(printers)
            printer.print(last + 1, last + count)
            owners |= dict.fromkeys(span(last + 1, last + count), printer.program.name)
            last += count
        assert numbers(supervisor.adm("logs").stdout) == span(1, last)
        supervisor.stop()
    supervisor.start(*ALL)
    assert supervisor.adm("logs").stdout.count(b" meshvisord: stopping on SIGTERM\n") == 2
    for name in [], ["a"], ["b"]:
        result = supervisor.adm("logs", *name)
        assert numbers(result.stdout) == [n for n in owners if name in ([], [owners[n]])]
        assert not result.stderr
        lines = result.stdout.splitlines()
        for count in 0, 1, len(lines), 2**32 - 1, *dice.sample(range(len(lines)), 4):
            tail = supervisor.adm("logs", *name, "--lines", count).stdout.splitlines()
            assert tail == lines[max(0, len(lines) - count):]


@pytest.mark.parametrize("name", [[], ["test"]])
def test_following_loses_and_repeats_nothing_through_rotations(unstarted, name):
    supervisor = unstarted.start(*ALL)
    printer = Printer(supervisor)
    printer.print(1, 5)
    reader = PipeReader(supervisor.begin_adm("logs", *name, "-f", "-n", 2).stdout)
    assert read_numbers_until(reader, 5) == [4, 5]
    printer.print(6, 3 * MANY)  # meanwhile the follower is stuck on its full pipe
    printer.send(3 * MANY + 1, 3 * MANY + 4000)
    assert read_numbers_until(reader, 3 * MANY + 4000) == span(6, 3 * MANY + 4000)


@pytest.mark.parametrize("flags", [("--log-size", "16K", "--log-keep", "1"), ("--logs", "-")])
def test_a_follower_that_falls_behind_is_told(unstarted, flags):
    supervisor = unstarted.start(*flags)
    printer = Printer(supervisor)
    follower = supervisor.begin_adm("logs", "test", "-f")
    reader = PipeReader(follower.stdout)
    printer.print(1, 1)
    read_numbers_until(reader, 1)
    processes.pause(follower.pid)
    printer.print(2, 3 * MANY)
    if "-" not in flags:
        rotated(supervisor.state / "logs", keep=1)
    follower.send_signal(signal.SIGCONT)
    found = read_numbers_until(reader, 3 * MANY)
    assert found[0] > 2 and found == span(found[0], 3 * MANY)
    assert "pruned" in PipeReader(follower.stderr).line()


@pytest.mark.parametrize("damage, spared", [
    (lambda data: data[:len(data) * 2 // 3], {0}), (lambda data: b"", set()),
    (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], {-1}),
    (lambda data: data[:9] + bytes([data[9] ^ 1]) + data[10:], set())],
    ids=["cut", "empty", "frame", "label"])
def test_a_damaged_file_is_reported_and_passed(unstarted, damage, spared):
    """`spared` says whether the file's first line and its last can still be read."""
    supervisor = unstarted.start(*ALL, "--log-size", "384K")
    Printer(supervisor).print(1, 2 * MANY)
    victim = rotated(supervisor.state / "logs")[1]
    held = numbers(unpack([victim]))
    supervisor.stop()
    victim.write_bytes(damage(victim.read_bytes()))
    result = supervisor.start().adm("logs", "test")
    found = numbers(result.stdout)
    lost = set(span(1, 2 * MANY)) - set(found)
    assert found == sorted(set(found)) and lost <= set(held)
    assert {end for end in (0, -1) if held[end] not in lost} == spared
    assert result.stderr.count(f"{victim} is damaged") == 1


def test_what_else_gets_into_a_file_stays_text(unstarted):
    folder = unstarted.state / "logs"
    folder.mkdir(parents=True)
    (folder / "test.log").write_bytes(b"2026-01-01T00:00:00.000Z #1 test[9]: a\x1b[2J\xff\n\0\0\n"
                                      b"2026-01-01T00:00:00.000Z #2 test: b\n2026-01")
    result = unstarted.start().adm("logs", "test", "--json")
    lines = map(json.loads, result.stdout.splitlines())
    assert [(line["pid"], line["text"]) for line in lines] == [(9, r"a\x1b[2J\xff"), (None, "b")]
    assert "damaged" in result.stderr
    assert rb"test[9]: a\x1b[2J\xff" in unstarted.adm("logs", "test").stdout
    unstarted.adm("logs", "../logs/test", code=3)


def concerns(call, change, ending):
    return call.change == change and "/logs/test." in call.path and call.path.endswith(ending)


def hold_first_write(ending):
    interceptor = Interceptor(
        lambda call: HOLD if not interceptor.held and concerns(call, "write", ending) else None)
    return interceptor


@pytest.mark.parametrize("effect", ["kill", "fail"])
@pytest.mark.parametrize("step", ["write .log 5", "rename .log 3", "write .part 4", "fsync .part 2",
                                  "rename .part 2", "unlink .log 2", "unlink .zst 1"])
def test_a_fault_at_any_step_loses_no_written_line(unstarted, effect, step):
    """A write first does half of its work, and a disk that is full stays so."""
    change, ending, count = step.split()
    calls, written = [], bytearray()

    def spoil(call):
        if matches := concerns(call, change, ending):
            calls.append(call)
        is_due = matches and len(calls) >= int(count)
        is_first = is_due and len(calls) == int(count)
        if is_due and not (is_first and change == "write"):
            return interceptor.strike(effect)
        if not is_due and not concerns(call, "write", "test.log"):
            return None
        data = call.write(0.5 if is_due else 1)
        written.extend(data if call.path.endswith("test.log") else b"")
        return interceptor.strike(effect) if is_due and effect == "kill" else len(data)

    interceptor = Interceptor(spoil)
    pruning = ".zst" in step
    flags = "--log-size", "4K", "--log-keep", "2" if pruning else "1000"
    supervisor, folder = unstarted, unstarted.state / "logs"
    supervisor.start(*flags, prepare=interceptor.install)
    printer, sent = Printer(supervisor), 0

    def struck():
        nonlocal sent
        try:
            printer.send(sent + 1, sent := sent + 30)
        except BrokenPipeError:
            pass
        return len(calls) >= int(count)

    wait_until(struck)
    supervisor.stop(signal.SIGKILL if effect == "kill" else signal.SIGTERM)
    interceptor.release()  # which waits for a write that is under way
    # Or the FIFO would keep what was never read, for the next run to print after a gap.
    printer.pipe.close()
    wait_until(lambda: not supervisor.processes(), "the worker to go")
    written = numbers(bytes(written))
    assert len(written) > 30

    keep = 2 if pruning else None
    supervisor.start(*flags)
    if step != "write .log 5":  # which comes before any rotation
        rotated(folder, keep)
    found = numbers(supervisor.adm("logs", "test").stdout)
    assert found == span(found[0] if pruning else 1, found[-1]) and found[-1] >= written[-1]

    Printer(supervisor).print(sent + 1, sent + 100).unload()
    text = unpack(rotated(folder, keep)) + read(folder / "test.log")
    wanted = found + span(sent + 1, sent + 100)
    assert numbers(text) == (wanted[-len(numbers(text)):] if pruning else wanted)
    assert all(line.count(b"Z #") == 1 for line in text.splitlines())


def test_a_file_that_cannot_be_read_is_not_rotated_under_a_wrong_name(unstarted):
    def spoil(call):
        if (call.name == "openat" and call.args[2] & os.O_ACCMODE == os.O_RDONLY
                and call.path.endswith("/logs/test.log")):
            interceptor.decide = None
            return -errno.EIO

    interceptor = Interceptor()
    supervisor = unstarted.start(*ALL, prepare=interceptor.install)
    printer = Printer(supervisor).print(1, 10)
    interceptor.decide = spoil
    printer.send(11, 4000)
    wait_until(lambda: not interceptor.decide, "a rotation")
    printer.print(4001, 4001)
    supervisor.stop()
    assert numbers(supervisor.start(*ALL).adm("logs").stdout)[:10] == span(1, 10)


def test_compression_that_hangs_holds_up_no_writer_or_reader(unstarted):
    interceptor = hold_first_write(".part")
    supervisor = unstarted.start(*ALL, prepare=interceptor.install)
    printer = Printer(supervisor)
    printer.print(1, 4000)
    wait_until(lambda: interceptor.held, "the compression")
    Printer(supervisor, "other").print(4001, 8000)
    printer.print(8001, 8000 + MANY)
    assert numbers(supervisor.adm("logs").stdout) == span(1, 8000 + MANY)


def test_a_reader_waits_for_lines_between_memory_and_a_slow_disk(unstarted):
    interceptor = hold_first_write(".log")
    supervisor = unstarted.start(*ALL, prepare=interceptor.install)
    printer = Printer(supervisor)
    printer.send(1, MANY)
    wait_until(lambda: numbers(printer.program.adm("logs", "-n", 1).stdout) == [MANY])
    assert not numbers(printer.program.adm("logs", "--timeout", "200ms", code=6).stdout)
    reader = supervisor.begin_adm("logs", "test", "--timeout", "60s")
    interceptor.release()
    assert numbers(supervisor.finish(reader).stdout) == span(1, MANY)


@pytest.mark.skipif(os.sysconf("SC_PAGE_SIZE") != 4096, reason="it fills a tmpfs to the last 4 KiB")
def test_a_full_disk_is_read_around_and_tidied_later(unstarted):
    disk = unstarted.folder / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=1m none disk && head -c 900k /dev/zero >disk/filler; exec "$@"'
    supervisor = unstarted.start(*ALL, "--logs", disk, "--log-size", "118K",
                                 wrapper=[*processes.unshare("--mount"), "sh", "-c", script, "sh"])
    inside = Path(f"/proc/{supervisor.pid}/root{disk}")
    printer = Printer(supervisor)
    printer.print(1, 4000)
    wait_until(lambda: "cannot compress" in supervisor.stderr and "No space" in supervisor.stderr)
    wait_until(lambda: printer.program.status()["log_lines_dropped"] > 0, "a drop")
    result = printer.program.adm("logs")
    assert numbers(result.stdout) == span(1, 4000) and not result.stderr

    printer.print(4001, 2 * MANY)
    result = printer.program.adm("logs")
    found = numbers(result.stdout)
    assert found[:2000] == span(1, 2000) and found[-4000:] == span(2 * MANY - 3999, 2 * MANY)
    assert found == sorted(set(found)) and len(found) < 2 * MANY
    assert "could not take" in result.stderr + result.stdout.decode()

    (inside / "filler").unlink()
    assert numbers(unpack(rotated(inside)))[:2000] == span(1, 2000)
    wait_until(lambda: b"lines here" in printer.program.adm("logs").stdout, "the gap's report")


def test_the_wall_clock_decides_nothing(unstarted, wall_clock):
    flags = "--log-size", "4K", "--log-keep", "5"
    supervisor = unstarted.start(*flags, env=wall_clock)
    server = supervisor.run("server", task_ms=FOREVER_MS)
    printers = [Printer(supervisor), Printer(supervisor, "other")]
    for turn, days in enumerate([0, 1, 0, 1, -1, 1, 0, -1]):
        (supervisor.folder / "next").symlink_to(str(days))
        (supervisor.folder / "next").rename(supervisor.folder / "days")
        printers[0].print(200 * turn + 1, 200 * turn + 199)
        printers[1].print(200 * turn + 200, 200 * turn + 200)
    assert server.task(ops.OP_NEXT, 1) == 2 and server.status()["spawns"] == 1
    rotated(supervisor.state / "logs", keep=5)
    supervisor.stop()
    lines = [line for line in map(json.loads, supervisor.start(*flags).adm(
        "logs", "--json").stdout.splitlines()) if line["pid"] and line["text"].isdigit()]
    found = [int(line["text"]) for line in lines]
    assert found == sorted(found) and found[-350:] == span(1251, 1600) and 1 not in found
    times = [datetime.fromisoformat(line["time"]) for line in lines]
    assert (times[-350] - times[-1]).total_seconds() > 23 * 3600


@pytest.mark.parametrize("days", [1, -1])
def test_a_jump_of_the_wall_clock_moves_no_deadline(unstarted, wall_clock, days):
    supervisor = unstarted.start(env=wall_clock)
    busy = supervisor.run("busy", task_ms=FOREVER_MS, stop_ms=FOREVER_MS)
    held, stop = busy.occupy(ops.OP_GATE, 1), busy.begin_adm("stop")
    busy.wait_for(state="stopping")
    supervisor.add("early", env=["START_AWAITS=never"], ready_ms=FOREVER_MS,
                   stop_ms=1).begin_start()
    supervisor.add("patient", script="exit 1", **ENDLESS_BACKOFF).adm("start", code=5)
    hasty = supervisor.add("hasty", script="exit 1", backoff_ms=50, backoff_max_ms=50)
    hasty.adm("start", code=5)
    before = supervisor.status()

    (supervisor.folder / "days").symlink_to(str(days))
    spawns = hasty.status()["spawns"]
    wait_until(lambda: hasty.status()["spawns"] > spawns + 2, "short delays to go on ending")
    supervisor.wait_ticks()
    after = supervisor.status()
    told = datetime.fromisoformat(after["hasty"]["last_crash"]["time"]).timestamp()
    assert round((told - time.time()) / 86400) == days
    assert 0 < after["patient"]["next_start_ms"] < before["patient"]["next_start_ms"]
    for name in "busy", "early", "patient":
        for key in "state", "pids", "spawns", "crashes":
            assert after[name][key] == before[name][key]
    busy.open_gate(1)
    assert held.reply().status == "ok"
    supervisor.finish(stop)


def test_a_flood_is_held_back_and_loses_nothing(unstarted):
    supervisor = unstarted.start("--log-rate", "4M")
    program, start = supervisor.run(), time.monotonic()
    program.task(ops.OP_FLOOD, 1)
    # A quarter of a second, less the burst and what the pipe holds. Load can only add to it.
    assert time.monotonic() - start > 0.15
    program.task(ops.OP_PRINT, 1)
    assert sum(len(line) - len(line.lstrip("x")) for line in program.log()) == 1 << 20


def test_a_worker_may_end_while_it_is_held_back(unstarted):
    supervisor = unstarted.start("--log-rate", "1K")
    program = supervisor.add(script="seq 9000; exec >&- 2>&-; exit 1", max_failures=2)
    program.adm("start", code=None)
    assert program.wait_for(state="failed")["last_crash"]["output"].endswith("8999\n9000")
    supervisor.wait_ticks(2)
