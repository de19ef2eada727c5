"""The `command` key and `map -- COMMAND`, with the system's real tools."""

import json
import os
import shutil
import signal
import socket
import subprocess

import pytest

import batches
import pdfs
import sandboxes
from batches import lines, member, parse, statuses
from nats import Network, needs_nats
from polling import wait_until
from processes import PipeReader, is_alive
from sandboxes import needs_landlock
from supervisor import Program

CONFINED = () if sandboxes.ABI > 0 else ("--no-sandbox",)
each_confinement = pytest.mark.parametrize("flags", [
    pytest.param((), id="sandbox", marks=needs_landlock),
    pytest.param(("--no-sandbox",), id="none")])

PICTURE = b"P6 64 64 255 " + bytes(range(256)) * 48
PDF = pdfs.make("Crème brûlée", "The end")
TOOLS = [
    (["pdftotext", "{}", "-"], [PDF, PDF[:-30], PDF[:60], b""]),
    (["convert", "{}", "-resize", "50%", "bmp:-"], [PICTURE, PICTURE[:999], b"GIF89a\xff\xff"]),
    (["jq", "-c", ".a"], [b'{"a": [1, "\xc3\xa9"]}', b'{"a": ', b"\xff\0"]),
    (["zstd", "-c", "{}"], [PICTURE * 99, b""]),
    (["zstd", "-dc"], [bytes.fromhex("28b52ffd0058110000686f"), bytes.fromhex("28b52ffd0058")]),
]


@pytest.fixture
def site(unstarted):
    """Its end finds any process that is left."""
    (unstarted.folder / "tmp").mkdir()
    unstarted.env |= {"TMPDIR": str(unstarted.folder / "tmp"), "PATH": "/usr/bin:/bin",
                      "TEST_SUPERVISOR": str(unstarted.folder)}
    yield unstarted
    wait_until(lambda: not os.listdir(unstarted.folder / "tmp"), "its files to go")


def script(site, text, *inputs, flags=CONFINED, code=0):
    done = site.adm("map", *flags, "--", "sh", "-c", text, "sh", input=lines(*inputs), code=code)
    return parse(done.stdout)


def add(supervisor, *command, **keys):
    program = Program(supervisor, "test", supervisor.catalog / "test")
    program.folder.mkdir(parents=True)
    keys = ({} if sandboxes.ABI > 0 else {"sandbox": False}) | keys
    return program.revise(backends=["native"], command=command, **keys)


@needs_landlock
@pytest.mark.parametrize("command, files", TOOLS, ids=[" ".join(each[0][:2]) for each in TOOLS])
def test_real_tools_give_the_same_bytes_as_outside(site, command, files):
    if not shutil.which(command[0], path=site.env["PATH"]):
        pytest.skip(f"{command[0]} is not installed")
    names = ["-rf", "two words", "line\nend", "$(true) {}"][:len(files)]
    for name, content in zip(names, files):
        (site.folder / name).write_bytes(content)
    rows = parse(site.adm("map", "-0", "--files", "--", *command, code=None,
                          input="".join(f"{name}\0" for name in names).encode()).stdout)
    assert len(rows) == len(files) and rows[0]["status"] == "ok"
    for row, name in zip(rows, names):
        with open(site.folder / name, "rb") as file:
            outside = subprocess.run([file.name if word == "{}" else word for word in command],
                                     stdin=file, capture_output=True, env=site.env)
        if outside.returncode == 0:
            assert member(row, "output") == outside.stdout
        else:
            assert row["status"] == "failed" and f"status {outside.returncode}" in row["error"]


@each_confinement
def test_a_command_that_misbehaves_gets_one_verdict(site, flags):
    (site.folder / "big").write_bytes(bytes(3 << 20))
    for text, output in ("echo a", "a\n"), ("exec <&-; echo b", "b\n"), ("exec >&-; sleep .05", ""):
        (row,) = script(site, text, "big", flags=(*flags, "--files"))
        assert row["output"] == output
    flood, crash, noisy = script(
        site, 'read -r x; eval "$x"', "head -c 20M /dev/zero >&2; echo the end >&2; exit 7",
        "kill -SEGV $$", "yes >&2 & echo c", flags=flags, code=1)
    assert flood["error"].startswith("sh exited with status 7: ...")
    assert flood["error"].endswith(" the end")
    assert (crash["status"], crash["signal"]) == ("crashed", signal.SIGSEGV)
    assert noisy["output"] == "c\n"


def test_output_that_comes_after_the_exit_is_whole_or_a_failure(site):
    late, endless = script(site, 'read -r x; eval "$x"', "echo a; { sleep .05; echo b; } &",
                           "while sleep .05; do echo c; done &", code=1)
    assert late["output"] == "a\nb\n"
    assert "still writing its output" in endless["error"]


@each_confinement
def test_nothing_of_one_run_reaches_the_next(site, flags):
    rows = script(site, 'read -r x; ls -A "$TMPDIR"; eval "$x"', "echo >$TMPDIR/left", "true",
                  "sleep 600 & echo $!", "true", flags=(*flags, "--jobs", 1))
    assert [rows[i]["output"] for i in (0, 1, 3)] == ["", "", ""]
    assert not is_alive(int(rows[2]["output"]))


@each_confinement
def test_a_timeout_kills_the_whole_tree_and_removes_the_input(site, flags):
    tree = "(sleep 600 & echo $! >&2); setsid sleep 600 2>&- & echo $! $1 >&2; exec sleep 600"
    batch = site.begin_adm("map", *flags, "--timeout", "1s", "--", "sh", "-c", tree, "sh", "{}")
    batch.stdin.write(b"x\n")
    batch.stdin.flush()
    said = PipeReader(batch.stderr)
    orphan, (child, path) = said.line(), said.line().split()
    assert batches.next_row(batch)["status"] == "timed_out"
    wait_until(lambda: not (is_alive(int(orphan)) or is_alive(int(child)) or os.path.exists(path)))
    assert batch.poll() is None
    site.finish(batch, code=1)


@needs_landlock
def test_it_reaches_only_what_it_is_given(site):
    (site.folder / "secret").write_text("told")
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = ["cat secret", f"bash -c ': >/dev/tcp/127.0.0.1/{server.getsockname()[1]}'",
                    "printenv TEST_SUPERVISOR", "echo >made", "head -c1 /proc/$PPID/fd/5"]

        def outcomes(*flags):
            rows = script(site, 'read -r x; eval "$x"', *attempts, flags=flags, code=None)
            return [status == "ok" for status in statuses(rows)]

        assert outcomes() == [False] * 5
        assert outcomes("--read", "secret", "--network") == [True, True, False, False, False]
        assert outcomes("--no-sandbox")[:4] == [True] * 4


@needs_landlock
def test_a_command_that_cannot_start_is_reported_once_with_the_fix(site):
    def refusal(*args, code=1):
        done = site.adm("map", *args, input=lines(1, 2, 3), code=code)
        assert done.stdout == b"" and done.stderr.count("meshadm: ") == 1
        return done.stderr

    tool = site.folder / "tool"
    tool.write_text("#!/bin/sh\ncat\n")
    assert "is not found; install it" in refusal("--", "no-such-tool", code=3)
    assert "No shell is involved" in refusal("--", "wc -l", code=3)
    assert "not an executable" in refusal("--", "./tool")
    tool.chmod(0o755)
    assert f"hides {tool}; allow that with --read" in refusal("--", "./tool")
    assert "absent" in refusal("--read", "absent", "--", "cat", code=None)
    assert "put -- before" in refusal("wc", "file", code=2)
    assert "are for a command" in refusal("name", "--jobs", 2, code=2)
    assert site.adm("map", "--raw", "--read", "tool", "--", "./tool", input=b"a\n").stdout == b"a"
    site.env[sandboxes.ABI_VARIABLE] = "0"
    assert "add --no-sandbox" in refusal("--", "cat")


def test_raw_responses_keep_the_order_of_their_inputs(site):
    text = 'read x; case $x in 0) sleep .3;; 7) echo no >&2; exit 1;; esac; echo "$x"'
    done = site.adm("map", *CONFINED, "--raw", "--keep-order", "--jobs", 3, "--", "sh", "-c", text,
                    input=lines(*range(300)), code=1)
    assert done.stdout == lines(*(i for i in range(300) if i != 7))
    assert "meshadm: 7: failed: sh exited with status 1: no\n" in done.stderr
    done = site.adm("map", *CONFINED, "--keep-order", "--jobs", 3, "--", "sh", "-c", text,
                    input=lines(*range(9)), code=1)
    assert [json.loads(line)["index"] for line in done.stdout.splitlines()] == list(range(9))


def test_a_batch_of_commands_is_resumed_and_retried(site):
    def run(text, *flags, code=0):
        script(site, text, "a", "b", "c", flags=(*CONFINED, *batches.RESULTS, *flags), code=code)
        return [row.get("output") for row in parse((site.folder / "results").read_bytes())]

    assert run("grep -v b", code=1) == ["a\n", None, "c\n"]
    assert run("echo again", "--resume", code=1) == ["a\n", None, "c\n"]
    assert run("echo again", "--retry-failed") == ["a\n", "again\n", "c\n"]


def test_a_manifest_is_the_whole_program(supervisor):
    program = add(supervisor, "sh", "-c", 'read -r x; eval "$x"').start()
    status = program.status()
    assert (status["sandbox"], status["preloaded"]) == (sandboxes.ABI > 0, True)
    assert program.call(b"head -c 3M /dev/zero") == bytes(3 << 20)

    reply = program.client.call(b"echo last words >&2; kill -ABRT $$")
    assert (reply.status, reply.signal) == ("crashed", signal.SIGABRT)
    replay = supervisor.adm("replay", reply.crash_id, code=5)
    assert "SIGABRT" in replay.stderr + replay.stdout.decode()

    call = program.begin_adm("call")
    call.stdin.write(b"echo $$; exec sleep 600")
    call.stdin.close()
    pid = int(PipeReader(call.stdout).line())
    call.kill()
    wait_until(lambda: not is_alive(pid), "its caller's death to end it")

    program.revise(command=["rev"]).adm("upgrade")
    supervisor.stop()
    supervisor.start().adm("wait", "test")
    assert supervisor.adm("call", "test", input=b"abc\n").stdout == b"cba\n"


def test_a_manifest_that_cannot_work_says_why(supervisor):
    program = add(supervisor, "no-such-tool", max_failures=1)
    assert "is not found" in program.adm("start", code=None).stderr
    for keys, words in [({"command": "cat -n"}, "list of words"),
                        ({"command": []}, "list of words"),
                        ({"command": ["{}"]}, "must start with"),
                        ({"args": ["x"]}, "no use for args"),
                        ({"isolation": "thread"}, "remove isolation")]:
        program.keys = {"backends": ["native"], "command": ["cat"]}
        done = supervisor.adm("check", program.revise(**keys).folder, code=1)
        assert words in done.stdout.decode() + done.stderr


@needs_nats
def test_a_batch_over_nats_runs_a_catalogs_command():
    with Network() as network:
        network.server.start()
        machine = network.machine().start()
        program = add(machine, "rev").start()
        machine.start_bridge(network.server.url, "test").await_said("test: taking calls")
        done = program.adm("map", "--nats", network.server.url, "--raw", "--keep-order",
                           input=lines(*range(10, 40)))
        assert done.stdout.replace(b"\n", b"") == b"".join((b"%d" % i)[::-1] for i in range(10, 40))
