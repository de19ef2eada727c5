"""What main leaves behind for a template's forks, and when it leaves too much."""

import ctypes.util
import signal

import pytest

import loader
import ops
import processes
from polling import wait_until

each_kind_of_fork = pytest.mark.parametrize("max_tasks", [2, 1], ids=["workers", "keepers"])


def require_executed(program, because):
    status = program.status()
    assert not status["preloaded"] and status["template_pid"] is None
    assert because in status["not_preloaded_because"]
    assert status["crashes"] == 0
    assert sum(because in line for line in program.log()) == 1
    assert because in program.adm("status").stdout.decode()


@pytest.mark.parametrize("leftover, because", [
    ("thread", "threads"), ("stuck-handler", "threads"), ("socket", "a socket"), ("pipe", "a pipe"),
    ("written", "/written)"), ("eventfd", "eventfd"), ("shared-memory", "shared memory"),
    ("unforked-memory", "MADV_DONTFORK"), ("alarm", "an alarm"), ("child", "a child process")])
def test_what_a_fork_cannot_have_makes_each_process_run_main(supervisor, leftover, because):
    program = loader.run(supervisor, leftover, nodes=2)
    require_executed(program, because)
    template, *workers = loader.history(program, "main")
    assert sorted(workers) == sorted(program.status()["pids"]) and len(workers) == 2
    assert not processes.exists(template)
    assert program.task(ops.OP_PID) in workers


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="libgomp is not installed")
def test_openmp_in_main_does_not_hang_a_task(supervisor):
    program = loader.run(supervisor, "openmp")
    assert program.task(ops.LOADER_PARALLEL) == 3
    require_executed(program, "threads")


def test_no_two_processes_share_a_connection(supervisor):
    program = loader.run(supervisor, "socket", max_tasks=1)
    assert len({program.task(ops.LOADER_SOCKET) for _ in range(4)} - {ops.REFUSED}) == 4


def test_the_template_has_gone_before_another_main_runs(supervisor):
    program = loader.run(supervisor, "socket")
    lines = (program.folder / "history").read_text().split()
    assert lines[::2] == ["main", "exit", "main"]


def test_a_plain_worker_and_a_wrapped_one_are_executed(supervisor):
    plain = supervisor.run("plain", worker="plain", preload=True)
    real = supervisor.add("real").executable
    wrapped = supervisor.run("wrapped", script=f"{real}; true", preload=True)
    for program, because in (plain, "a plain one"), (wrapped, "does not exec it"):
        assert program.task(ops.OP_NEXT, 1) == 2
        require_executed(program, because)
    assert supervisor.run("execs", script=f"exec {real}", preload=True).status()["preloaded"]


def test_threads_that_end_for_a_fork_are_no_obstacle(supervisor):
    program = loader.run(supervisor, "polite-thread")
    assert program.status()["preloaded"]
    assert program.task(ops.OP_PID) not in loader.history(program, "main")


@each_kind_of_fork
def test_each_process_reads_a_file_from_where_main_left_it(supervisor, max_tasks):
    program = loader.run(supervisor, "data", max_tasks=max_tasks)
    assert program.status()["preloaded"]
    assert [program.task(ops.LOADER_READ) for _ in range(6)] == [1, max_tasks] * 3


def test_two_nodes_have_an_offset_each(supervisor):
    program = loader.run(supervisor, "data", nodes=2)
    first, second, template = program.status()["pids"]
    (fd,) = (fd for fd, name in processes.descriptors(template).items() if name.endswith("/data"))
    for _ in range(5):
        program.task(ops.LOADER_READ)
    offsets = [int(processes.proc_file(pid, f"fdinfo/{fd}").split()[1])
               for pid in (first, second, template)]
    assert offsets[0] + offsets[1] == 2 * 4 + 5 * 4 and offsets[2] == 4


@each_kind_of_fork
@pytest.mark.parametrize("worker", ["loader", "streams"])
def test_buffered_output_is_written_once(supervisor, worker, max_tasks):
    program = loader.run(supervisor, "buffered", worker=worker, max_tasks=max_tasks)
    for number in range(5):
        program.task(ops.OP_PRINT, number)
    program.adm("stop")
    log = program.log()
    assert log.count("buffered in main") == 1 and "line 4" in log


def test_output_stays_where_main_sent_it(supervisor):
    program = loader.run(supervisor, "appended", "buffered", max_tasks=2)
    for number in range(3):
        program.task(ops.OP_PRINT, number)
    assert (program.folder / "appended").read_text() == "buffered in main\nline 0\nline 1\nline 2\n"


def test_a_copy_of_the_output_is_each_forks_own(supervisor):
    program = loader.run(supervisor, "output-copy")
    program.task(ops.OP_PRINT, 7)
    crash_id = program.client.task(ops.OP_ABORT).crash_id
    assert "line 7" in supervisor.json("crashes", "--id", crash_id)["earlier_output"]


@each_kind_of_fork
def test_the_node_is_known_in_a_fork_handler_and_not_in_main(supervisor, max_tasks):
    program = loader.run(supervisor, max_tasks=max_tasks)
    assert {program.task(ops.LOADER_NODES) for _ in range(6)} == {ops.pair(ops.REFUSED, 0)}


@each_kind_of_fork
def test_mains_exit_handlers_run_once_and_last(supervisor, max_tasks):
    program = loader.run(supervisor, max_tasks=max_tasks)
    for _ in range(6):
        program.task(ops.OP_PID)
    assert loader.history(program, "exit") == []
    program.adm("stop")
    assert loader.history(program, "exit") == loader.history(program, "main")


@each_kind_of_fork
@pytest.mark.parametrize("leftovers", [[], ["ignored-children"]], ids=["plain", "ignoring"])
def test_a_crash_in_a_fork_handler_is_reported_and_passes(supervisor, max_tasks, leftovers):
    program = loader.run(supervisor, *leftovers, max_tasks=max_tasks, **loader.QUICK)
    (program.folder / "fork-crashes").touch()
    wait_until(lambda: program.client.task(ops.OP_PID, 0, 50).status != "ok", "a fork to crash")
    assert wait_until(lambda: program.status()["last_crash"])["signal"] == signal.SIGABRT
    (program.folder / "fork-crashes").unlink()
    wait_until(lambda: program.client.task(ops.OP_PID).status == "ok", "a fork to serve")
    assert len(loader.history(program, "main")) == 1


def test_memory_is_shared_until_a_fork_writes_to_it(supervisor):
    program = loader.run(supervisor, "model", nodes=4)
    assert 64 << 20 < loader.metric(program, "resident_memory_bytes") < 3 * 64 << 20
    program.adm("scale", 1)
    assert [program.task(ops.LOADER_EDIT, 9) for _ in range(2)] == [7, 9]
    assert program.client.task(ops.OP_ABORT).status == "crashed"
    assert program.task(ops.LOADER_EDIT) == 7
