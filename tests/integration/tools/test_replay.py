"""meshadm replay, alone and under gdb."""

import fcntl
import os
import pty
import re
import shutil
import signal
import subprocess
import termios

import pytest

import ops
import processes
from polling import wait_until
from supervisor import ENDLESS_BACKOFF, WINDOW, built
from test_permissions import NOBODY

GDB = ["gdb", "-nx", "-q", "-iex", "set debuginfod enabled off", "-iex", "set pagination off"]
BATCH = [*GDB, "-batch", "-ex", "run", "-ex", "backtrace", "--args"]


@pytest.fixture(autouse=True)
def temporary(unstarted):
    """Where replays work. Their processes bear the mark of those that must not be left behind."""
    folder = unstarted.folder / "tmp"
    folder.mkdir()
    unstarted.env["TMPDIR"] = str(folder)
    begin_adm, mark = unstarted.begin_adm, {"TEST_SUPERVISOR": str(unstarted.folder)}
    # A debugger joins meshadm's process group. If that were ours, and orphaned, the debugger's exit
    # would make Linux send SIGHUP and SIGCONT to whatever another test has paused.
    unstarted.begin_adm = lambda *args, **popen: begin_adm(
        *args, **{"env": unstarted.env | mark, "start_new_session": True} | popen)
    yield folder
    assert not list(folder.iterdir())


@pytest.fixture
def gdb(unstarted):
    if not shutil.which("gdb"):
        pytest.skip("gdb is not installed")
    trial = subprocess.run([*BATCH, "true"], capture_output=True, text=True)
    if "exited normally" not in trial.stdout:
        pytest.skip(f"gdb cannot run a program here: {trial.stderr.strip()}")
    # LeakSanitizer cannot work under ptrace.
    unstarted.env |= {"TERM": "dumb", "ASAN_OPTIONS": "detect_leaks=0"}


def replay(supervisor, number, *more, code=5):
    return supervisor.adm("replay", number, *more, code=code).stdout.decode()


def last_output(supervisor, number):
    return supervisor.json("crashes", "--id", number)["output"]


def hang(program):
    """A crash whose replay never ends."""
    client = program.occupy()
    os.kill(program.pid, signal.SIGKILL)
    return client.reply().crash_id


@pytest.mark.parametrize("kind, keys, size", [
    ("plain", {"request": WINDOW}, 1000), ("probe", {"request": WINDOW}, 1000),
    ("probe", {"request_bytes": 1 << 20}, 0), ("probe", {"request_bytes": 1 << 20}, 1025),
    ("probe", {"request_bytes": 1 << 30}, (8 << 20) + 1),
    ("probe", {"request_bytes": 99, "isolation": "process", "nodes": 3, "standby": True,
               "retries": 2}, 99)])
def test_a_request_crashes_again_and_the_live_program_is_untouched(supervisor, kind, keys, size):
    program, body = supervisor.run(worker=kind, **keys), os.urandom(size)
    number = program.client.call(body, ops.REQ_TELL).crash_id
    program.wait_for(state="running", online=keys.get("nodes", 1))
    wait_until(lambda: program.status()["standby_pid"] or "standby" not in keys, "the standby")
    before, reports = program.status(), supervisor.json("crashes")

    result = supervisor.adm("replay", number, code=5)
    assert result.stdout.decode() == f"request {ops.input_hash(body)}\nlast words: null store\n"
    assert "crashed again" in result.stderr and "SIGSEGV" in result.stderr
    assert (program.status(), supervisor.json("crashes")) == (before, reports)


def test_it_has_the_stored_view_and_does_not_run_init(supervisor, worker):
    program = supervisor.run(worker=worker)
    program.task(ops.OP_STORE, ops.pair(ops.VIEW_OWNED, 42))
    number = program.client.task(ops.OP_SEGV_IF, ops.VIEW_OWNED).crash_id
    program.task(ops.OP_STORE, ops.pair(ops.VIEW_OWNED, 0))
    assert replay(supervisor, number) == "word 42\nlast words: null store\n"


@pytest.mark.parametrize("direct", [True, False])
def test_it_draws_the_same_numbers(supervisor, direct):
    program = supervisor.run() if direct else supervisor.add(env=["START_AWAITS=gate-1"])
    if not direct:  # a caller who comes before the worker is ready is relayed
        program.begin_start()
    clients = [program.new_client() for _ in range(2)]
    for client in clients:
        client.begin_task(ops.OP_RAND_SEGV)
        if not direct:
            program.wait_for(queued=clients.index(client) + 1)
    program.open_gate(1)
    numbers = [client.reply().crash_id for client in clients]
    assert supervisor.json("crashes", "--id", 1)["input"]["direct"] == direct
    drawn = [re.search(r"drew \d+\n", last_output(supervisor, n))[0] for n in numbers]
    assert drawn[0] != drawn[1]
    assert [replay(supervisor, n).splitlines(True)[0] for n in numbers] == drawn


def test_init_is_replayed_with_its_seed_in_the_programs_folder(supervisor):
    program = supervisor.add(env=["INIT_NEEDS=needed", "INIT_DRAWS=1"], **ENDLESS_BACKOFF)
    program.adm("start", code=5)
    assert supervisor.json("crashes", "--id", 1)["input"]["kind"] == "init"
    assert replay(supervisor, 1) == last_output(supervisor, 1) + "\n"
    (program.folder / "needed").touch()
    assert replay(supervisor, 1, code=0).count("init ran") == 1


def test_a_policys_task_is_replayed_once(supervisor, worker):
    program = supervisor.run(worker=worker, policy="continuous", restart="never",
                             arg=f"view_u32:{ops.VIEW_OWNED}", env=["TASK_GATE=7"])
    program.slot.view[ops.VIEW_OWNED] = 7
    program.wait_for_log("at gate 7")
    os.kill(program.pid, signal.SIGKILL)
    program.wait_for(state="failed")
    assert supervisor.json("crashes", "--id", 1)["input"].items() >= {
        "kind": "policy", "op": ops.OP_TASK, "arg": 7}.items()
    program.open_gate(7)
    result = supervisor.adm("replay", 1)
    assert result.stdout == b"at gate 7\n" and "the result was 7" in result.stderr


@pytest.mark.parametrize("keys", [{"request": WINDOW}, {"request_bytes": 100}])
def test_an_input_that_was_not_to_blame_exits_0(supervisor, keys):
    program = supervisor.run(**keys)
    client = program.occupy(ops.OP_REQ, ops.REQ_GATE)
    os.kill(program.pid, signal.SIGKILL)
    number = client.reply().crash_id
    program.open_gate(ops.REQ_GATE)
    assert supervisor.json("replay", number) == {"status": "ok", "result": 4, "failure": None}


def test_a_fault_and_a_timeout_happen_again(supervisor, worker):
    program = supervisor.run(worker=worker)
    assert "VIEW_BOUNDS" in supervisor.adm(
        "replay", program.client.task(ops.OP_FAULT).crash_id, code=5).stderr
    slow = supervisor.run("slow", worker=worker, task_ms=50)
    assert "task_ms" in supervisor.adm(
        "replay", slow.client.task(ops.OP_HANG).crash_id, code=5).stderr


def test_it_has_the_image_when_all_else_is_gone(supervisor):
    program = supervisor.run()
    number = program.client.task(ops.OP_ABORT).crash_id
    program.adm("unload")
    program.executable.write_text("#!/bin/sh\nexit 1\n")
    supervisor.stop()
    shutil.rmtree(supervisor.state / "images")
    assert replay(supervisor.start(), number) == "last words: abort\n"
    shutil.rmtree(program.folder)
    assert replay(supervisor, number) == "last words: abort\n"


def test_the_workers_output_stays_text(supervisor):
    real = supervisor.add("real").executable
    program = supervisor.run(script=f"printf '\\033[2J\\377\\n'; exec {real}")
    assert replay(supervisor, program.client.task(ops.OP_SEGV).crash_id).startswith(
        "\\x1b[2J\\xff\n")


def test_it_says_why_it_cannot(supervisor):
    idle, secret = supervisor.run("idle"), supervisor.run("secret", crash_data=False)
    os.kill(idle.pid, signal.SIGKILL)
    idle.wait_for(crashes=1, state="running")
    secret.client.task(ops.OP_SEGV)
    assert not any("replay" in line for line in idle.log() + secret.log())
    idle.client.task(ops.OP_SEGV)
    supervisor.adm("crashes")
    os.truncate(supervisor.state / "crashes/3.data", 20)
    for args, why in (([1], "held no input"), ([2], "crash_data = false"), ([3], "is damaged"),
                      ([4], "no report"), ([3, "--", "no-such-gdb"], "cannot find")):
        assert why in supervisor.adm("replay", *args, code=1).stderr
    supervisor.adm("replay", "first", code=2)


def test_a_worker_of_another_version_is_not_said_to_crash_again(supervisor):
    # To the supervisor, one that refuses the extensions is just like an older one.
    script = f"[ ! -e aged ] || unset MESHVISOR_EXT; exec {built('tests/workers/probe')}"
    program = supervisor.run(script=script, request_bytes=99)
    number = program.client.call(b"x", ops.REQ_TELL).crash_id
    program.wait_for(state="running")
    (program.folder / "aged").touch()
    assert "--input prints the request" in supervisor.adm("replay", number, code=1).stderr


def test_it_says_why_its_supervisor_did_not_start(supervisor):
    number = supervisor.run().client.task(ops.OP_SEGV).crash_id
    result = supervisor.adm("replay", number, code=1,
                            env=supervisor.env | {"MESHVISOR_DAEMON": "/no/such"})
    assert "cannot start /no/such" in result.stderr


def test_a_timeout_ends_it(supervisor):
    replay(supervisor, hang(supervisor.run()), "--timeout", "200ms", code=6)


def kill_during_replay(supervisor, temporary, number, *debugger):
    program = supervisor.run(script=f"echo here; exec {supervisor.add('real').executable}")
    crash = hang(program)
    program.adm("stop")
    before = supervisor.processes()
    meshadm = supervisor.begin_adm("replay", crash, "--", *debugger)
    output = processes.PipeReader(meshadm.stdout)
    while output.line() != "here":
        continue
    assert list(temporary.iterdir())
    (os.kill if debugger else os.killpg)(meshadm.pid, number)
    wait_until(lambda: supervisor.processes() <= before, "the replay's processes to end")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_meshadm(supervisor, temporary, number):
    kill_during_replay(supervisor, temporary, number)


def test_a_debugger_does_not_outlive_meshadm(gdb, supervisor, temporary):
    kill_during_replay(supervisor, temporary, signal.SIGKILL, *BATCH)


@processes.needs_root
def test_root_replays_as_the_supervisors_user(unstarted, temporary):
    meshadm = shutil.copy(built("meshadm"), unstarted.folder)
    daemon = shutil.copy(built("meshvisord"), unstarted.folder)
    program = unstarted.add(script=f"id -u; id -G; exec {unstarted.add('real').executable}")
    for path in unstarted.folder, temporary:
        os.chown(path, NOBODY, NOBODY)
    supervisor = unstarted.start(executable=daemon, user=NOBODY, group=NOBODY, extra_groups=[])
    number = program.start().client.task(ops.OP_SEGV).crash_id
    result = supervisor.adm("replay", number, code=5, executable=meshadm)
    assert result.stdout.decode().splitlines()[:2] == [str(NOBODY)] * 2


def test_gdb_stops_at_the_fault(gdb, supervisor, worker):
    program = supervisor.run(worker=worker, request=WINDOW)
    number = program.client.call(b"abc", ops.REQ_TELL).crash_id
    shown = replay(supervisor, number, "--", *BATCH)
    assert f"request {ops.input_hash(b'abc')}" in shown
    assert "received signal SIGSEGV" in shown and re.search(r"#0 .*ops_wild_store", shown)


@pytest.mark.parametrize("max_tasks", [0, 1])
def test_gdb_stops_at_the_fault_of_a_preloaded_program(gdb, supervisor, max_tasks):
    program = supervisor.run(preload=True, request_bytes=64, max_tasks=max_tasks)
    shown = replay(supervisor, program.client.call(b"abc", ops.REQ_TELL).crash_id, "--", *BATCH)
    assert "received signal SIGSEGV" in shown and re.search(r"#0 .*ops_wild_store", shown)


@pytest.mark.parametrize("op", [ops.OP_FAULT, ops.OP_PANIC])
def test_gdb_stops_where_the_sdk_gives_up(gdb, supervisor, op):
    shown = replay(supervisor, supervisor.run().client.task(op).crash_id, "--", *BATCH)
    assert "received signal SIGTRAP" in shown and "mesh_sdk_run_task" in shown


def test_a_debugger_has_no_time_limits(gdb, supervisor):
    """It takes longer than either limit to get ready, and then to run the task."""
    program = supervisor.add(task_ms=50, ready_ms=1000, stop_ms=1)
    program.adm("start", code=None)  # on a slow machine it may take several tries
    program.wait_for(state="running")
    number = program.client.task(ops.OP_GATE, 1).crash_id
    dawdle = "shell sleep 1.1; (sleep 1; touch gate-1) &"
    shown = replay(supervisor, number, "--", *GDB, "-batch", "-ex", dawdle, "-ex", "run",
                   "-ex", "echo still here", "--args", code=0)
    assert "exited normally" in shown and "still here" in shown


@pytest.mark.skipif(not os.path.exists("/proc/self/autogroup"), reason="Linux has no autogroups")
def test_a_debugger_leaves_its_sessions_priority_alone(supervisor):
    number = supervisor.run(nice=19).client.task(ops.OP_SEGV).crash_id
    shown = replay(supervisor, number, "--", "sh", "-c", "nice; cat /proc/self/autogroup", code=1)
    assert re.search(r"^19\n/autogroup-\d+ nice 0$", shown, re.MULTILINE)


def test_a_program_at_the_limits_of_its_folder_has_reports_that_replay(supervisor):
    program = supervisor.add()
    program.executable.parent.joinpath(*["d"] * 16).mkdir(parents=True)
    number = program.start().client.task(ops.OP_SEGV).crash_id
    assert "last words: null store" in replay(supervisor, number)


def test_a_debugger_that_runs_nothing_is_no_crash(gdb, supervisor):
    number = supervisor.run().client.task(ops.OP_SEGV).crash_id
    result = supervisor.adm("replay", number, "--", *GDB, "-batch", "--args", code=1)
    assert "before the worker was ready" in result.stderr


def test_gdb_has_the_terminal_and_ctrl_c(gdb, supervisor, worker):
    program = supervisor.run(worker=worker, env=["TASK_GATE=7"])
    client = program.new_client().begin_task(ops.OP_TASK, 7)
    program.wait_for_log("at gate 7")
    os.kill(program.pid, signal.SIGKILL)
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "rb"):
        meshadm = supervisor.begin_adm(
            "replay", client.reply().crash_id, "--", *GDB, "--args", stdin=theirs, stdout=theirs,
            stderr=theirs, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        screen = processes.PipeReader(terminal)

        def press(keys, *awaited):
            terminal.write(keys)
            for text in awaited:
                seen = b""
                while not seen.endswith(text):
                    seen += screen.read(1)

        press(b"", b"(gdb) ")
        press(b"\x03", b"Quit", b"(gdb) ")
        press(b"run\n", b"at gate 7")
        press(b"\x03", b"received signal SIGINT", b"(gdb) ")
        program.open_gate(7)
        press(b"continue\n", b"exited normally")  # gdb's prompt may come before that, or after
        press(b"quit\n", b"the result was 7")
        wait_until(lambda: meshadm.poll() is not None, "meshadm to exit")
    assert meshadm.returncode == 0
