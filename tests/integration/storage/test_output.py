"""Workers' output: where it goes, and that nothing about it can hurt the supervisor."""

import json
import os
import re
import resource
from pathlib import Path
from subprocess import PIPE

import ops
import processes
from polling import wait_until
from processes import PipeReader, proc_status

GAP = re.compile(r"dropped (\d+) lines")


def wait_for_text(path, text):
    wait_until(lambda: path.exists() and text in path.read_text(), f"{text!r} in {path}")
    return path.read_text()


def peak_kib(pid):
    return int(proc_status(pid)["VmHWM"].split()[0])


def test_output_reaches_the_programs_file_with_its_pid(supervisor, worker):
    program = supervisor.run(worker=worker)
    program.task(ops.OP_PRINT, 7)
    wait_for_text(supervisor.state / "logs/test.log", f" test[{program.pid}]: line 7\n")
    assert "line 7" in program.log() and "line 7" not in supervisor.stderr


def test_logs_can_go_to_standard_error(unstarted, worker):
    supervisor = unstarted.start("--logs", "-")
    supervisor.run(worker=worker).task(ops.OP_PRINT, 7)
    wait_for_text(supervisor.stderr_path, "]: line 7\n")
    assert not (supervisor.state / "logs").exists()


def test_a_crash_keeps_its_last_lines_even_an_unfinished_one(supervisor):
    program = supervisor.add(script="seq 100; printf unfinished >&2; exit 1", restart="never")
    program.adm("start", code=5)
    assert program.status()["last_crash"]["output"].endswith("98\n99\n100\nunfinished")


def test_a_flood_that_nobody_reads_is_dropped_and_counted(unstarted):
    # Or ASan would keep freed memory, which would look like ours.
    options = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=1"
    supervisor = unstarted.start("--logs", "-", "--log-rate", "0", stderr=PIPE,
                                 env={"ASAN_OPTIONS": options})
    with supervisor.process.stderr:
        program = supervisor.run()
        before = peak_kib(supervisor.pid)
        program.client.begin_task(ops.OP_FLOOD, 100)
        wait_until(lambda: program.status()["log_lines_dropped"] > 0, "a drop")
        assert program.client.reply().status == "ok"
        assert peak_kib(supervisor.pid) - before < 32 * 1024
        assert program.status()["log_lines_dropped"] > 20_000
        supervisor.stop()


def test_a_reader_that_returns_hears_of_the_gap(unstarted):
    supervisor = unstarted.start("--logs", "-", stderr=PIPE)
    with supervisor.process.stderr as pipe:
        supervisor.run().task(ops.OP_FLOOD, 4)
        reader = PipeReader(pipe)
        while not (gap := GAP.search(reader.line())):
            continue
        assert int(gap[1]) > 0


def test_a_closed_standard_error_does_not_end_the_supervisor(unstarted):
    supervisor = unstarted.start("--logs", "-", stderr=PIPE)
    supervisor.process.stderr.close()
    program = supervisor.run()
    wait_until(lambda: program.status()["log_lines_dropped"] > 0, "a drop")
    assert program.task(ops.OP_NEXT, 1) == 2


def test_a_worker_that_closes_its_output_still_serves(supervisor, worker):
    program = supervisor.run(worker=worker)
    program.task(ops.OP_CLOSE_OUTPUT)
    supervisor.require_rest()
    assert program.task(ops.OP_NEXT, 1) == 2
    assert program.status()["spawns"] == 1


def test_binary_output_stays_text_everywhere(supervisor, worker):
    program = supervisor.run(worker=worker)
    texts = [program.client.task(ops.OP_PRINT_BINARY, 1).message, "\n".join(program.log()),
             program.adm("logs").stdout.decode(), program.adm("status", code=None).stdout.decode(),
             json.dumps(program.status(), ensure_ascii=False),
             wait_for_text(supervisor.state / "logs/test.log", "after")]
    for text in texts:
        assert re.search(r"before .*x1b.*x00.*xff.* after", text)
        assert text.replace("\n", "").isprintable()
    metrics = supervisor.adm("metrics").stdout.decode()
    assert "before" not in metrics and metrics.replace("\n", "").isprintable()


def require_logging_to_resume(program, log, make_room):
    for number in range(3):
        program.task(ops.OP_PRINT, number)
    wait_until(lambda: program.status()["log_lines_dropped"] >= 3, "three drops")
    make_room()
    wait_for_text(log, "dropped")
    program.task(ops.OP_PRINT, 99)
    gaps = GAP.findall(wait_for_text(log, "line 99\n"))
    assert sum(map(int, gaps)) == program.status()["log_lines_dropped"]


def test_logging_resumes_after_a_full_disk(unstarted):
    disk = unstarted.folder / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=256k none disk && cat /dev/zero >disk/filler; exec "$@"'
    supervisor = unstarted.start("--logs", disk,
                                 wrapper=[*processes.unshare("--mount"), "sh", "-c", script, "sh"])
    inside = Path(f"/proc/{supervisor.pid}/root{disk}")
    require_logging_to_resume(supervisor.run(), inside / "test.log", (inside / "filler").unlink)


def test_logging_resumes_after_the_file_size_limit(supervisor):
    program, log = supervisor.run(), supervisor.state / "logs/test.log"
    size = len(wait_for_text(log, "test: running\n"))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, (size + 10, usual[1]))
    require_logging_to_resume(
        program, log, lambda: resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, usual))
    assert all(line.count(" test") == 1 for line in log.read_text().splitlines())


def test_a_load_that_cannot_copy_its_image_changes_nothing(supervisor):
    program, usual = supervisor.add(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, (4096, usual[1]))
    assert "File too large" in program.adm("start", code=1).stderr
    assert not supervisor.status() and not list(supervisor.state.glob("images/*"))
    resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, usual)
    assert program.start().task(ops.OP_NEXT, 1) == 2
