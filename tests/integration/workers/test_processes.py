"""What goes wrong with processes: strays, signals, broken executables and damaged memory."""

import os
import resource
import signal
import struct
import subprocess
from pathlib import Path

import pytest

import ops
import plain_host as abi
import processes
import wire
from polling import wait_until
from processes import children, descriptors, exists, is_alive, pause, proc_status
from supervisor import ENDLESS_BACKOFF, FOREVER_MS, H_LOAD_WIN, WINDOW


@pytest.mark.parametrize("end", ["stop", "crash", "shutdown"])
def test_a_detached_grandchild_ends_with_its_worker(supervisor, worker, end):
    program, other = supervisor.run(worker=worker), supervisor.run("other", worker)
    grandchild, unrelated = program.task(ops.OP_GRANDCHILD), other.task(ops.OP_GRANDCHILD)
    assert is_alive(grandchild)
    if end == "stop":
        program.adm("stop")
    elif end == "crash":
        program.client.task(ops.OP_SEGV)
    else:
        supervisor.stop()
    wait_until(lambda: not exists(grandchild), "the grandchild to go")
    assert is_alive(unrelated) == (end != "shutdown")


def test_an_orphan_that_holds_none_of_the_workers_pipes_is_ended_too(supervisor):
    program = supervisor.run(script="setsid sleep 600 <&- >&- 2>&- 3>&- &\n"
                                    f"exec {abi.worker_path('probe')}")
    (orphan,) = children(program.pid)
    wait_until(lambda: "3" not in os.listdir(f"/proc/{orphan}/fd"), "it to let go of the pipes")
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    wait_until(lambda: not exists(orphan), "the orphan to go")


def test_a_wrapped_worker_is_gone_before_its_call_gets_a_verdict(supervisor, worker):
    program = supervisor.run(script=f"{abi.worker_path(worker)}; exit")
    real, caller = program.task(ops.OP_PID), program.occupy()
    assert real != program.pid
    os.kill(program.pid, signal.SIGKILL)
    assert caller.reply().status == "crashed"
    # It can write nothing more, though it may not be reaped.
    assert not processes.proc_file(real, "maps")
    wait_until(lambda: not exists(real))


def test_a_wrapped_worker_notices_that_the_supervisor_was_killed(supervisor, worker):
    program = supervisor.run(script=f"{abi.worker_path(worker)}; exit", nodes=2)
    real = program.task(ops.OP_PID)
    supervisor.stop(signal.SIGKILL)
    wait_until(lambda: not is_alive(real), "the worker to exit")


def test_a_task_cannot_read_the_supervisors_commands(supervisor):
    assert os.readlink(f"/proc/{supervisor.run().pid}/fd/0") == "/dev/null"


def test_a_pools_restart_is_not_done_while_an_old_process_lives(supervisor):
    program = supervisor.run(nodes=2, isolation="process", stop_ms=FOREVER_MS)
    old, caller = set(program.status()["pids"]), program.occupy(ops.OP_GATE, 1)
    restart = supervisor.begin_adm("restart", "test")
    wait_until(lambda: len(set(program.status()["pids"]) - old) == 1, "the idle one's successor")
    assert program.task(ops.OP_PID) not in old
    assert program.status()["state"] == "starting" and restart.poll() is None
    program.open_gate(1)
    supervisor.finish(restart)
    assert caller.reply().status == "ok" and not old & set(program.status()["pids"])


def test_a_killed_supervisor_takes_even_hung_workers_with_it(supervisor, worker):
    busy = supervisor.run("busy", worker, policy="continuous", nodes=2, autostart=True)
    hung = supervisor.run("hung", worker).occupy()
    pause(supervisor.run("paused", worker).pid)
    supervisor.add("early", worker, env=["START_AWAITS=never"]).begin_start()
    supervisor.stop(signal.SIGKILL)
    assert hung.reply().status == "disconnected"
    wait_until(lambda: not supervisor.processes(), "the workers to go")
    supervisor.start()
    assert busy.task(ops.OP_NEXT, 1) == 2
    assert len(list(supervisor.state.glob("images/*"))) == len(supervisor.status())


def test_a_supervisor_killed_amid_restarts_leaves_nothing(unstarted):
    """The workers never get ready, and would not end by themselves."""
    for number in range(8):
        unstarted.add(f"p{number}", script="exec sleep 600", autostart=True, ready_ms=1,
                      backoff_ms=1, backoff_max_ms=1)
    for _ in range(10):
        unstarted.start()
        assert len(unstarted.status()) == 8
        unstarted.stop(signal.SIGKILL)
    wait_until(lambda: not unstarted.processes(), "the workers to go")


def test_a_supervisor_killed_in_mid_spawn_leaves_nothing(unstarted):
    library = unstarted.folder / "orphaner.so"
    subprocess.run([*os.environ["CC"].split(), "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library,
                    Path(__file__).parent / "../../tools/orphaner.c"], check=True)
    options = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    supervisor = unstarted.start(env={"LD_PRELOAD": str(library), "ASAN_OPTIONS": options})
    supervisor.add(script="exec sleep 600", stop_ms=1).adm("start", code=4)
    supervisor.wait(-signal.SIGKILL)
    wait_until(lambda: not supervisor.processes(), "the child to go")
    assert supervisor.start().run("next").task(ops.OP_NEXT, 1) == 2


@pytest.mark.parametrize("other, shared", [("--state", "control"), ("--socket", "state")])
def test_a_second_supervisor_is_refused_and_disturbs_nothing(supervisor, other, shared):
    program = supervisor.run()
    second = supervisor.spawn(supervisor.command(other, supervisor.folder / "second"))
    message = supervisor.finish(second, code=1).stderr
    assert f"{supervisor.folder / shared} is already in use" in message
    assert f"pid {supervisor.pid}" in message
    program.adm("restart")
    assert program.task(ops.OP_NEXT, 1) == 2


def test_workers_inherit_no_signal_settings_or_stray_descriptors(unstarted):
    def spoil_signals():
        for number in signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGUSR1:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    with open(unstarted.folder / "stray", "w") as stray:
        supervisor = unstarted.start(prepare=spoil_signals, pass_fds=[stray.fileno()])
    # Not one of our workers, which would set up signals of its own.
    program = supervisor.add(script="exec sleep 600", **ENDLESS_BACKOFF)
    program.begin_start()
    pid = program.pid
    wait_until(lambda: proc_status(pid)["Name"] == "sleep", "the exec")
    assert [int(proc_status(pid)[mask], 16) for mask in ("SigBlk", "SigIgn")] == [0, 0]
    assert stray.name in descriptors(supervisor.pid).values()
    assert stray.name not in descriptors(pid).values()
    os.kill(pid, signal.SIGUSR1)
    assert program.wait_for(crashes=1)["last_crash"]["signal"] == signal.SIGUSR1


def test_a_supervisor_without_standard_descriptors_serves(unstarted, worker):
    supervisor = unstarted.start(prepare=lambda: os.closerange(0, 3))
    assert supervisor.run(worker=worker).task(ops.OP_NEXT, 1) == 2


def build_for_another_cpu(path):
    data = bytearray(path.read_bytes())
    data[18:20] = struct.pack("<H", 4)  # e_machine: the 68000
    path.write_bytes(data)


def rename_libc(path):
    path.write_bytes(path.read_bytes().replace(b"libc.so.6\0", b"libQ.so.6\0"))


BROKEN = {
    "missing": (os.unlink, "is missing"),
    "mode": (lambda path: path.chmod(0o644), "is not executable"),
    "cpu": (build_for_another_cpu, "another CPU"),
    "library": (rename_libc, "libQ.so.6"),
    "interpreter": (lambda path: path.write_text("#!/no/such/shell\n"), "interpreter"),
}


def test_broken_executables_are_named_and_others_run(unstarted):
    for name, (damage, _) in BROKEN.items():
        damage(unstarted.add(name, "plain", autostart=True, **ENDLESS_BACKOFF).executable)
    good = unstarted.add("good", autostart=True)
    supervisor = unstarted.start()
    assert good.task(ops.OP_NEXT, 1) == 2
    for name, (_, words) in BROKEN.items():
        result = supervisor.adm("start", name, code=None)
        assert result.returncode in (1, 5) and words in result.stderr
        wait_until(lambda: name in supervisor.stderr, f"the log to name {name}")
    assert all(status["spawns"] <= 2 for status in supervisor.status().values())
    supervisor.require_rest()


def test_a_worker_comes_back_unaided_once_its_file_appears(supervisor, worker):
    program = supervisor.add(worker=worker, env=["START_NEEDS=key"], backoff_ms=5,
                             backoff_max_ms=20)
    program.adm("start", code=5)
    program.client.begin_task(ops.OP_NEXT, 1)
    wait_until(lambda: program.status()["crashes_in_a_row"] >= 5, "five failures")
    (program.folder / "key").touch()
    assert program.client.reply().result == 2
    program.wait_for(state="running", crashes_in_a_row=0, next_start_ms=None)


def test_status_shows_the_next_attempt(supervisor):
    program = supervisor.add(script="exit 1", **ENDLESS_BACKOFF)
    program.adm("start", code=5)
    assert 0 < program.wait_for(state="backoff")["next_start_ms"] <= FOREVER_MS
    assert b"next start in" in supervisor.adm("status").stdout


def test_a_stop_during_backoff_or_start_up_stays_stopped(supervisor, worker):
    failing = supervisor.add("failing", worker, env=["START_NEEDS=go"], backoff_ms=50,
                             backoff_max_ms=50)
    failing.adm("start", code=5)
    programs = [failing]
    for name, stage in ("in-main", "START_AWAITS"), ("in-init", "INIT_AWAITS"):
        programs.append(supervisor.add(name, worker, env=[f"{stage}=go"], stop_ms=20))
        start = programs[-1].begin_start()
        programs[-1].wait_for_log("waiting for go")
        programs[-1].adm("stop")
        assert "stopped before" in supervisor.finish(start, code=1).stderr
    failing.adm("stop")
    before = supervisor.status()
    for program in programs:
        (program.folder / "go").touch()
    supervisor.wait_ticks()
    assert supervisor.status() == before
    assert {status["state"] for status in before.values()} == {"stopped"}
    assert not children(supervisor.pid)


def test_workers_that_all_end_at_once_each_get_their_own_status(supervisor):
    numbers = [signal.SIGKILL, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2] * 3
    programs = [supervisor.run(f"p{index}", restart="never") for index in range(len(numbers))]
    pids = [program.pid for program in programs]
    pause(supervisor.pid)  # so that it gets one SIGCHLD for them all
    for pid, number in zip(pids, numbers):
        os.kill(pid, number)
    wait_until(lambda: not any(map(is_alive, pids)), "all to die")
    os.kill(supervisor.pid, signal.SIGCONT)
    crashes = [program.wait_for(state="failed")["last_crash"] for program in programs]
    assert [(crash["pid"], crash["signal"]) for crash in crashes] == list(zip(pids, numbers))
    assert not children(supervisor.pid)


def allow_64_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))


def test_running_out_of_descriptors_is_a_clear_error(unstarted):
    supervisor = unstarted.start(prepare=allow_64_descriptors)
    for number in range(32):
        result = supervisor.add(f"p{number}").adm("start", code=None)
        if result.returncode != 0:
            break
    assert result.returncode == 1 and "descriptors" in result.stderr
    for _ in range(100):
        supervisor.connect()
    supervisor.adm("restart", "p0")
    assert supervisor.adm("task", "p0", ops.OP_NEXT, 1).stdout == b"2\n"
    assert [status["state"] for status in supervisor.status().values()] == ["running"] * number
    supervisor.require_rest()


def test_the_administrators_own_callers_cannot_lock_meshadm_out(unstarted):
    supervisor = unstarted.start(prepare=allow_64_descriptors)
    program = supervisor.run(worker="plain")
    for _ in range(64):
        opened = supervisor.client("test").opened
        if opened.status != "ok":
            break
    assert opened.status == "busy" and "64 descriptors" in opened.message
    program.adm("restart")


def test_as_pid_1_it_reaps_orphans_and_stops_cleanly(unstarted):
    unshare = processes.unshare("--pid", "--kill-child", "--mount-proc")
    supervisor = unstarted.start(wrapper=[*unshare, "sh", "-c", 'sleep 600 & exec "$@"', "sh"])
    (supervisor.pid,) = children(supervisor.pid)
    assert proc_status(supervisor.pid)["NSpid"].split()[-1] == "1"
    (inherited,) = children(supervisor.pid)
    os.kill(inherited, signal.SIGKILL)
    wait_until(lambda: not exists(inherited), "the stranger to be reaped")

    program = supervisor.run()
    program.task(ops.OP_GRANDCHILD)
    program.client.task(ops.OP_SEGV)
    program.wait_for(state="running")
    assert len(children(supervisor.pid)) == 1
    supervisor.stop()


def host_words(supervisor):
    """The header, table and extensions, but for the words that only rise."""
    data = bytearray(supervisor.mailbox.read(0, 0x2000))
    for off in 0x28, H_LOAD_WIN, *range(0x1000 + abi.PT_GEN, 0x2000, 0x80):
        data[off:off + 4] = bytes(4)
    return data + supervisor.mailbox.read(0x30000, 0x8000)


@pytest.mark.parametrize("filler", [0, 0xFF, 12345], ids=["zeroes", "ones", "noise"])
@pytest.mark.parametrize("op", [ops.OP_TRASH_BLOCK, ops.OP_TRASH_ALL], ids=["block", "mailbox"])
def test_garbage_in_the_mailbox_is_mended(supervisor, worker, op, filler):
    keys = {"request": WINDOW, "backoff_ms": 1, "backoff_max_ms": 10}
    programs = [supervisor.run(name, worker, **keys) for name in ("vandal", "neighbour")]
    before, connection = host_words(supervisor), supervisor.connect()
    connection.send(wire.TASK, name="vandal", op=op, arg=filler)
    assert connection.receive().status in ("interrupted", "crashed")
    for program in programs:
        # A call that meets the damage is told so. None may get a wrong answer.
        assert wait_until(lambda: program.client.call(b"abc").data, "a response") == b"cba"
        assert program.task(ops.OP_PID) == program.slot.control[0x40]  # P_PID
    assert host_words(supervisor) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_clean_stop_finishes_running_calls_and_leaves_no_socket(supervisor, worker, number):
    program = supervisor.run(worker=worker, stop_ms=FOREVER_MS)
    held, late = program.occupy(ops.OP_GATE, 1), program.new_client()
    os.kill(supervisor.pid, number)
    program.wait_for(state="stopping")
    refused = late.task(ops.OP_NEXT), supervisor.add("another").adm("start", code=None)
    program.open_gate(1)
    assert held.reply().status == "ok"
    supervisor.wait()
    assert refused[0].status == "disconnected" and "is stopping" in refused[1].stderr
    assert not list(supervisor.folder.glob("control*"))
    assert len(list(supervisor.state.glob("images/*"))) == 1
    assert "crash" not in supervisor.stderr


def test_a_hung_worker_delays_the_stop_only_by_stop_ms(supervisor, worker):
    hung = supervisor.run(worker=worker, stop_ms=20).occupy()
    supervisor.stop()
    assert hung.reply().status == "interrupted"


def test_an_idle_sdk_worker_never_wakes(supervisor):
    def switches():
        threads = processes.threads(pid)
        return all(thread["State"][0] == "S" for thread in threads) and [
            (thread["voluntary_ctxt_switches"], thread["nonvoluntary_ctxt_switches"])
            for thread in threads]

    def slept_through_two_ticks():
        before = wait_until(switches, "every thread to sleep")
        supervisor.wait_ticks(2)  # and so through a whole second
        return switches() == before

    program = supervisor.run(nodes=3)
    pid = program.task(ops.OP_PID)
    # The first look may catch a node that is still on its way to sleep.
    assert slept_through_two_ticks() or slept_through_two_ticks()


def test_loading_and_crashing_leak_no_descriptors(supervisor, worker):
    program = supervisor.add(worker=worker, scratch_bytes=4096)
    before = len(descriptors(supervisor.pid))
    for _ in range(5):
        program.start().adm("task", ops.OP_SEGV, 0, code=5)
        program.adm("unload")
    wait_until(lambda: len(descriptors(supervisor.pid)) <= before, f"only {before} descriptors")
