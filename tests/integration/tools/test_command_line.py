"""meshadm's commands, output and exit codes, and meshvisord's options."""

import base64
import json
import re
import signal
import struct

import pytest

import ops
from processes import PipeReader, proc_status
from supervisor import WINDOW, WINDOW_BYTES, built

MANAGING = ["load", "unload", "start", "stop", "restart", "reset-view"]
# The commands that take a program's name, and what follows it.
NAMING = {**dict.fromkeys([*MANAGING, "status", "call", "input", "logs"], ()),
          "task": (ops.OP_NEXT, 0), "peek": (0, 4)}
COMMANDS = [*NAMING, "new", "check", "catalog", "wait"]


def test_help_covers_every_command(unstarted):
    overview = unstarted.adm("--help").stdout.decode()
    for command in COMMANDS:
        assert f"\n  {command} " in overview
        assert f"Usage: meshadm [OPTION]... {command} " in (
            unstarted.adm(command, "--help").stdout.decode())


def test_both_programs_give_their_version_and_usage(unstarted):
    for name in "meshadm", "meshvisord":
        command = unstarted.command() if name == "meshvisord" else [built(name)]
        version, usage = (unstarted.finish(unstarted.spawn([*command, flag])).stdout.decode()
                          for flag in ("--version", "--help"))
        assert re.fullmatch(rf"{name} \d+\.\d+\.\d+\n", version)
        assert usage.startswith(f"Usage: {name} ")
    assert not unstarted.state.exists()


@pytest.mark.parametrize("line", [
    "", "frobnicate", "status --frobnicate", "start", "start a b", "task a 1", "task a x 1",
    "task a 1 -1", "task a 1 4294967296", "status --timeout soon", "status --timeout",
    "status --arg 1", "call a --arg x", "peek a 0 many"])
def test_misuse_exits_2(unstarted, line):
    result = unstarted.adm(*line.split(), code=2)
    assert result.stderr.startswith("meshadm: ") and not result.stdout


@pytest.mark.parametrize("flags", [["--frobnicate"], ["--shm", "sysv"], ["extra"], ["--logs"]])
def test_misusing_the_daemon_exits_2(unstarted, flags):
    assert flags[-1] in unstarted.finish(unstarted.spawn(unstarted.command(*flags)), code=2).stderr


def test_the_daemon_refuses_a_socket_path_that_it_cannot_use(unstarted):
    (unstarted.folder / "file").write_text("precious")
    for name, words in ("x" * 108, "107 bytes"), ("file", "not a socket"):
        daemon = unstarted.spawn(unstarted.command("--socket", unstarted.folder / name))
        assert words in unstarted.finish(daemon, code=1).stderr
    assert (unstarted.folder / "file").read_text() == "precious"


def test_an_unknown_program_exits_3(supervisor):
    for command, rest in NAMING.items():
        result = supervisor.adm(command, "nobody", *rest, "--json", code=3)
        assert json.loads(result.stdout)["status"] == "no_program"
        assert result.stderr.startswith("meshadm: nobody: ")


def test_no_supervisor_exits_4(unstarted):
    for words in [["catalog"], *([command, "a", *rest] for command, rest in NAMING.items())]:
        result = unstarted.adm(*words, "--json", code=4)
        assert json.loads(result.stdout)["status"] == "disconnected"
        assert str(unstarted.socket) in result.stderr


def test_a_crash_exits_5_with_the_signal_and_last_words(supervisor, worker):
    program = supervisor.run(worker=worker, request=WINDOW)
    result = program.adm("call", "--arg", ops.REQ_CRASH, "--json", code=5)
    assert "SIGSEGV" in result.stderr and "last words: null store" in result.stderr
    assert json.loads(result.stdout).items() >= {
        "status": "crashed", "started": True, "signal": signal.SIGSEGV, "crash_id": 1}.items()


def test_a_deadline_exits_6(supervisor):
    program = supervisor.run(stop_ms=1)
    supervisor.add("slow", env=["START_AWAITS=never"])
    for words in (["task", "test", ops.OP_HANG, 0], ["start", "slow"], ["wait", "slow"],
                  ["wait", "nobody"], ["logs", "test", "-f"]):
        assert "timed out" in supervisor.adm(*words, "--timeout", "30ms", code=6).stderr
    assert program.status()["crashes"] == 0


def test_the_socket_flag_beats_the_environment(supervisor):
    env = {**supervisor.env, "MESHVISOR_SOCKET": str(supervisor.folder / "absent")}
    assert "absent" in supervisor.adm("status", env=env, code=4).stderr
    supervisor.adm("status", "--socket", supervisor.socket, env=env)


def test_managing_returns_when_done_and_may_be_repeated(supervisor, worker):
    supervisor.add(worker=worker)
    for command, state, spawns in [("load", "stopped", 0), ("start", "running", 1),
                                   ("reset-view", "running", 1), ("stop", "stopped", 1)]:
        for _ in range(2):
            assert supervisor.json(command, "test") == {"status": "ok"}
            status = supervisor.status()["test"]
            assert (status["state"], status["spawns"]) == (state, spawns)
    for spawns in 2, 3:
        assert supervisor.json("restart", "test") == {"status": "ok"}
        assert supervisor.status()["test"].items() >= {"state": "running", "spawns": spawns}.items()
    for command in "unload", "unload", "stop":
        assert not supervisor.adm(command, "test").stdout and not supervisor.status()


def test_starts_that_race_load_one_copy(supervisor):
    supervisor.add()
    for start in [supervisor.begin_adm("start", "test") for _ in range(6)]:
        supervisor.finish(start)
    assert [status["spawns"] for status in supervisor.json("status")["programs"]] == [1]


def test_status_has_the_promised_fields(supervisor, worker):
    program = supervisor.run(worker=worker, nodes=2, counters=["", "hits"], fields=[
        "u:u32:256", "i:i32:256", "f:f32:260", "nan:f32:256", "big:u64:264", "b:u8:256"])
    program.slot.view.write(256, struct.pack("<ifQ", -2, 1.5, 2**64 - 1))
    program.task(ops.OP_COUNT, ops.pair(1, 5))
    pid = program.task(ops.OP_PID)
    (status,) = supervisor.json("status", "test")["programs"]
    expected = {
        "name": "test", "slot": 0, "state": "running", "wanted": "running", "exec": "native",
        "pids": [pid], "nodes": 2, "online": 2, "queued": 0, "done": 3, "spawns": 1, "crashes": 0,
        "crashes_in_a_row": 0, "next_start_ms": None, "last_crash": None, "counters": {"hits": 5},
        "image": supervisor.json("check", program.folder)["programs"][0]["image"],
        "fields": {"u": 2**32 - 2, "i": -2, "f": 1.5, "nan": None, "big": 2**64 - 1, "b": 254}}
    assert {key: status[key] for key in expected} == expected
    assert b"hits = 5" in program.adm("status").stdout
    assert re.search(rf"\ntest +running +0 +{pid} +2/2 ", supervisor.adm("status").stdout.decode())


def test_status_of_one_program_exits_1_unless_it_runs(supervisor):
    program = supervisor.add()
    program.adm("load")
    assert b"stopped" in program.adm("status", code=1).stdout
    assert b"stopped" in supervisor.adm("status").stdout


def test_catalog_shows_what_is_loaded(supervisor):
    supervisor.run("a", autostart=True)
    supervisor.add("b")
    assert [(entry["name"], entry["loaded"], entry["autostart"], entry["error"])
            for entry in supervisor.json("catalog")["programs"]] == [("a", True, True, None),
                                                                     ("b", False, False, None)]
    assert re.search(rb"\na +ok +yes +yes .*\nb +ok +no +no ", supervisor.adm("catalog").stdout)


def test_wait_outlasts_a_supervisor_that_is_not_there_yet(unstarted):
    unstarted.add(autostart=True)
    waiting = unstarted.begin_adm("wait", "test", "--json")
    assert json.loads(unstarted.start().finish(waiting).stdout) == {"status": "ok"}


def test_wait_gives_up_on_a_failed_program(supervisor):
    program = supervisor.add(script="exit 9", restart="never")
    program.adm("start", code=5)
    assert "status 9" in program.adm("wait", code=1).stderr


def test_wait_says_why_a_program_is_not_loaded_and_waits_on(supervisor):
    programs = {"restrat": supervisor.add("misspelt", restrat="never"),
                "no autostart": supervisor.add("manual")}
    waiting = {reason: program.begin_adm("wait") for reason, program in programs.items()}
    for reason, process in waiting.items():
        assert reason in PipeReader(process.stderr).line()
        programs[reason].revise(restrat=None).start()
        supervisor.finish(process)


def test_task_prints_its_result_in_decimal(supervisor):
    program = supervisor.run()
    assert program.adm("task", hex(ops.OP_NEXT), "0xfffffff0").stdout == b"4294967281\n"
    assert supervisor.json("task", "test", ops.OP_NEXT, 1) == {"status": "ok", "result": 2}
    assert supervisor.json("task", "test", 9999, 0, code=1).items() >= {
        "status": "failed", "signal": None, "crash_id": None}.items()


def test_call_carries_any_bytes(supervisor):
    program = supervisor.run(request=WINDOW)
    assert program.adm("call", input=b"\0\xff\n").stdout == b"\n\xff\0"
    assert supervisor.json("call", "test", input=b"abc")["output"] == "cba"
    for body in b"\xff", b"\0a", b"\xff\0a", b"\xfe\0ab":
        printed = supervisor.json("call", "test", input=body)["output_base64"]
        assert base64.b64decode(printed, validate=True) == body[::-1]


@pytest.mark.parametrize("piece, key", [('a"\u00e9\n\U0001f600'.encode(), "output"),
                                        (b"\xff\0", "output_base64")])
def test_call_prints_a_large_response_without_a_copy(supervisor, piece, key):
    supervisor.run(request_bytes=32 << 20)
    response = piece * ((16 << 20) // len(piece))
    (supervisor.folder / "body").write_bytes(response[::-1])
    # Or ASan would keep what has been freed.
    env = supervisor.env | {"ASAN_OPTIONS": "quarantine_size_mb=0"}

    def call(*flags):
        """Its peak of memory, once it has begun to print, and what it prints."""
        with open(supervisor.folder / "body", "rb") as body:
            process = supervisor.begin_adm("call", "test", *flags, stdin=body, env=env)
        process.stdout.peek(1)
        return int(proc_status(process.pid)["VmHWM"].split()[0]) << 10, process.stdout.read()

    (plain_peak, _), (peak, printed) = call(), call("--json")
    text = json.loads(printed)[key]
    assert (text.encode() if key == "output" else base64.b64decode(text)) == response
    assert peak < plain_peak + len(response) // 2


def test_call_refuses_endless_input(supervisor):
    program = supervisor.run(request=WINDOW)
    with open("/dev/zero", "rb") as zeroes:
        assert str(WINDOW_BYTES) in program.adm("call", stdin=zeroes, input=None, code=1).stderr


def test_input_and_peek_speak_json(supervisor):
    supervisor.run(input="0x100:16")
    assert supervisor.json("input", "test", input=b"\xab\xcd") == {"status": "ok"}
    assert supervisor.json("peek", "test", "0x110", 2) == {"offset": 272, "length": 2,
                                                           "hex": "abcd"}


def test_output_that_cannot_be_written_is_a_failure(supervisor):
    with open("/dev/full", "wb") as full:
        assert "standard output" in supervisor.adm("status", stdout=full, code=1).stderr


def test_logs_merge_programs_and_outlive_them(supervisor):
    for number, name in enumerate("ab"):
        supervisor.run(name).task(ops.OP_PRINT, number)
        supervisor.adm("unload", name)
    lines = map(json.loads, supervisor.adm("logs", "--json").stdout.splitlines())
    assert [(line["program"], line["text"]) for line in lines
            if line["text"].startswith("line")] == [("a", "line 0"), ("b", "line 1")]
    assert re.findall(rb"line \d", supervisor.adm("logs", "b").stdout) == [b"line 1"]


def test_logs_give_every_line_across_pages(supervisor):
    program = supervisor.add(script="seq 5000", restart="never")
    program.adm("start", code=5)
    assert [int(line) for line in program.log() if line.isdigit()] == list(range(1, 5001))


def test_following_logs_shows_each_new_line_once(supervisor):
    program = supervisor.run()
    reader = PipeReader(supervisor.begin_adm("logs", "test", "-f").stdout)
    for number in range(3):
        program.task(ops.OP_PRINT, number)
        while "]: line" not in (line := reader.line()):
            continue
        assert line.endswith(f"line {number}")


def test_new_writes_a_program_that_lacks_only_its_executable(unstarted):
    folder = unstarted.catalog / "hello"
    assert unstarted.json("new", folder) == {"status": "ok"}
    assert {path.name for path in folder.iterdir()} == {
        "Makefile", "program.toml", "sample", "worker.c"}
    assert "hello is missing; build it" in unstarted.adm("check", folder, code=1).stderr
    assert "not empty" in unstarted.adm("new", folder, code=1).stderr
    assert "cannot name a program" in unstarted.adm("new", "Hello", code=1).stderr
    assert "not both" in unstarted.adm("new", "--cpp", "--python", "both", code=2).stderr


def test_check_judges_every_folder_and_notes_keys_without_effect(unstarted):
    good, bad = unstarted.add("good", sms=4), unstarted.add("bad", nodes=0)
    assert b"`sms` has no effect" in unstarted.adm("check", good.folder).stdout
    found = unstarted.json("check", bad.folder, good.folder, code=1)["programs"]
    assert [(entry["state"], entry["no_effect"]) for entry in found] == [("invalid", []),
                                                                         ("ok", ["sms"])]
