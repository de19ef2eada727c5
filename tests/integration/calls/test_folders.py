"""A folder in place of a program's name: the private supervisor, from C and from meshadm."""

import os
import shutil
import signal

import pytest

import ops
import processes
from client import Client
from polling import wait_until
from supervisor import WINDOW, built


@pytest.fixture
def site(unstarted):
    temporary = unstarted.folder / "tmp"
    temporary.mkdir()
    unstarted.env |= {"TMPDIR": str(temporary), "TEST_SUPERVISOR": str(unstarted.folder),
                      "MESHVISOR_DAEMON": str(built("meshvisord"))}
    yield unstarted
    unstarted._end_helpers()
    wait_until(lambda: not unstarted.processes() and not list(temporary.iterdir()), "the clean-up")


def test_a_client_starts_its_program_and_ends_it(site, worker):
    client = site.client(site.add(worker=worker, request=WINDOW).folder)
    assert client.call(b"abc").data == b"cba"
    pid = client.task(ops.OP_GRANDCHILD).result
    client.close()
    assert not processes.exists(pid) and not site.processes()
    assert not list((site.folder / "tmp").iterdir())


def test_the_host_gets_no_handler_and_keeps_its_mask_and_streams(site):
    def signals(client):
        status = processes.proc_status(client.process.pid)
        return [status[key] for key in ("SigBlk", "SigIgn", "SigCgt", "Threads")]

    site.start().run("served")
    usual, private = site.client("served"), site.client(site.add().folder)
    assert signals(private) == signals(usual)
    [supervisor] = processes.children(private.process.pid)
    assert os.getpgid(supervisor) == supervisor
    assert not {processes.descriptors(private.process.pid)[fd] for fd in (0, 1)} & set(
        processes.descriptors(supervisor).values())
    site.stop()


@pytest.mark.parametrize("sigchld", [signal.SIG_DFL, signal.SIG_IGN], ids=["default", "ignored"])
def test_a_supervisor_that_is_killed_is_reaped_and_replaced(site, sigchld):
    site.env["TMPDIR"] = str(site.folder)  # a killed one cannot remove its copy of the program
    client = site.client(site.add().folder,
                         preexec_fn=lambda: signal.signal(signal.SIGCHLD, sigchld))
    [first] = processes.children(client.process.pid)
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: not processes.is_alive(first))
    wait_until(lambda: client.task(ops.OP_NEXT, 1).result == 2)
    assert not processes.exists(first)
    client.close()


def test_sigkill_to_the_host_ends_a_task_that_hangs(site):
    program = site.add(stop_ms=600_000, cancel_ms=0, env=["TASK_GATE=1"])
    client = site.client(program.folder).begin_task(ops.OP_TASK, 1)
    wait_until(lambda: "at gate 1\n" in site.stderr)
    client.process.kill()
    wait_until(lambda: not site.processes())


def test_output_goes_to_standard_error_and_a_crash_has_its_backtrace(site):
    done = site.adm("task", site.add(preload=True).folder, ops.OP_SEGV, 0, code=5)
    assert done.stderr.count("last words: null store") == 2  # once more in the message
    assert "Backtrace:" in done.stderr and "#0 " in done.stderr
    if "define HAVE_LIBDW" in built("config.h").read_text():
        assert "ops_wild_store" in done.stderr


def test_a_rebuild_does_not_reach_a_program_that_is_open(site):
    program = site.add()
    client = site.client(program.folder)
    shutil.rmtree(program.executable.parent)
    assert client.task(ops.OP_ABORT).status == "crashed"
    assert client.task(ops.OP_NEXT, 1).result == 2


def test_a_program_runs_in_place_where_it_cannot_be_copied(site):
    folder = site.add().folder
    script = f'mount -t tmpfs -o noexec none {site.folder}/tmp && exec "$@"'
    client = Client(site.spawn([*processes.unshare("--mount"), "sh", "-c", script, "sh",
                                built("tests/tools/caller"), folder]))
    assert os.readlink(f"/proc/{client.task(ops.OP_PID).result}/exe").startswith(str(folder))
    client.close()
    assert (folder / "program.toml").exists()


def test_meshadm_takes_a_folder_of_any_name(site):
    folder = site.add(request_bytes=64, folder="My program, with a long name" * 3).folder
    assert site.adm("call", folder, input=b"abc").stdout == b"cba"
    assert site.adm("task", ".", ops.OP_NEXT, 1, cwd=folder).stdout == b"2\n"
    assert site.json("bench", folder, "--count", 10, "--warm-up", "0s")["calls"] == 10
    assert b'"ba"' in site.adm("map", folder, input=b"ab\n").stdout


def test_a_folder_that_cannot_run_says_why(site):
    for code, cause, folder in [
            (3, "cannot find the folder", "./absent"),
            (1, "program.toml is missing", "./tmp"),
            (1, "unknown key", site.add("misspelt", nodez=1).folder),
            (5, "cannot start without", site.add("needy", env=["START_NEEDS=nothing"]).folder)]:
        assert cause in site.adm("call", folder, code=code).stderr
    site.env["MESHVISOR_DAEMON"] = "/no/such"
    assert "cannot start /no/such" in site.adm("call", "./tmp", code=1).stderr
