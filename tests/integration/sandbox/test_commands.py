"""meshadm sandbox, a sandboxed program's replay, and what a program is told that it lacks."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import ops
from polling import wait_until
from sandboxes import ABI_VARIABLE, each_abi, needs_landlock
from supervisor import built

pytestmark = needs_landlock


@pytest.fixture
def program(unstarted):
    (unstarted.folder / "secret").write_text("the secret\n")
    (unstarted.folder / "tmp").mkdir()
    unstarted.env |= {"TMPDIR": str(unstarted.folder / "tmp"), "TOKEN": "ours", "TZ": "UTC",
                      "PATH": "/usr/bin:/bin"}
    return unstarted.add(sandbox=True, env=["GREETING=hello"])


def confined(program, script, code=0, **options):
    return program.supervisor.adm("sandbox", program.folder, "--", "sh", "-c", script, code=code,
                                  **options)


def test_a_command_has_the_programs_folder_and_variables_and_a_home_that_goes(program):
    done = confined(program, 'cat >"$HOME/in"; cat "$TMPDIR/in"; ls; echo "$GREETING$TOKEN $TZ"',
                    input=b"input\n")
    assert done.stdout.decode().splitlines() == [
        "input", "program.toml", program.executable.parent.name, "hello UTC"]
    assert not os.listdir(program.supervisor.folder / "tmp")


def test_a_command_reads_and_writes_only_what_the_manifest_grants(program):
    secret = program.supervisor.folder / "secret"
    assert "Permission denied" in confined(program, f"cat {secret}", code=1).stderr
    program.revise(read_paths=[str(secret)])
    assert confined(program, f"cat {secret}").stdout == b"the secret\n"
    confined(program, f"echo changed >{secret}", code=2)
    program.revise(write_paths=["../../secret"]).executable.unlink()
    confined(program, f"echo changed >{secret}")
    assert secret.read_text() == "changed\n"


@pytest.mark.parametrize("path", [".", "program.toml", "..", "link", "../../state", "/"])
def test_no_program_may_write_what_could_lift_its_sandbox(program, path):
    (program.folder / "link").symlink_to(program.folder)
    program.supervisor.start()
    said = program.revise(write_paths=[path]).adm("start", code=5).stderr
    assert "could lift its own sandbox" in said or "through a link" in said


@each_abi
def test_a_command_signals_its_children_and_not_meshadm(program, abi):
    program.supervisor.env[ABI_VARIABLE] = str(abi)
    assert confined(program, "sleep 600 & kill $!; wait $!; echo $?").stdout == b"143\n"
    assert "not permitted" in confined(program, "kill $PPID", code=1).stderr
    confined(program, "kill -KILL $$", code=128 + signal.SIGKILL)


def test_a_signal_to_meshadm_ends_the_command_and_leaves_nothing(program):
    running = program.supervisor.begin_adm("sandbox", program.folder, "--", "sh", "-c",
                                           "echo begun; exec sleep 600")
    assert running.stdout.readline() == b"begun\n"
    running.terminate()
    program.supervisor.finish(running, code=128 + signal.SIGTERM)
    assert not os.listdir(program.supervisor.folder / "tmp")


def test_each_mistake_is_named(program):
    adm, folder = program.supervisor.adm, program.folder
    assert "cannot execute nonesuch" in adm("sandbox", folder, "nonesuch", code=127).stderr
    assert "cannot find" in adm("sandbox", folder / "none", "true", code=1).stderr
    adm("sandbox", folder, code=2)
    program.revise(read_paths=["missing"])
    assert f"read {folder}/missing: No such file" in adm("sandbox", folder, "true", code=1).stderr
    program.revise(network=7)
    assert "network" in adm("sandbox", folder, "true", code=1).stderr
    program.revise(network=None).supervisor.env[ABI_VARIABLE] = "0"
    assert "Landlock" in adm("sandbox", folder, "true", code=1).stderr


def interpreter_in_a_prefix(program, prefix):
    (prefix / "bin").mkdir()
    shutil.copy("/bin/sh", prefix / "bin/shell")
    (prefix.parent / "link").symlink_to(prefix / "bin/shell")
    return f"#!{prefix.parent}/link\nexec ./real\n"


def virtual_environment(program, prefix):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    (next(prefix.glob("lib/*/site-packages")) / "needed.py").touch()
    program.revise(env=[f"PATH={prefix}/bin:/usr/bin"])
    return "#!/usr/bin/env python3\nimport needed, os\nos.execv('real', ['real'])\n"


def library_in_a_prefix(program, prefix):
    def compile_text(text, *options):
        subprocess.run(["gcc", "-xc", "-", *options], input=text.encode(), check=True)

    compile_text('#include <unistd.h>\nvoid go(void) { execl("real", "real", (char *)0); }',
                 "-shared", "-fPIC", "-o", prefix / "libgo.so")
    compile_text("void go(void); int main(void) { go(); }", "-o", program.executable,
                 f"-L{prefix}", f"-Wl,-rpath,{prefix}", "-lgo")


@pytest.mark.parametrize("set_up",
                         [interpreter_in_a_prefix, virtual_environment, library_in_a_prefix])
def test_a_program_that_lives_elsewhere_is_told_the_path_to_add(program, set_up):
    if set_up is virtual_environment and not os.path.realpath(sys.executable).startswith("/usr/"):
        pytest.skip("this Python is itself outside the system's folders")
    prefix = program.supervisor.folder / "prefix"
    prefix.mkdir()
    shutil.copy(program.executable, program.folder / "real")
    if script := set_up(program, prefix):
        program.executable.write_text(script)
    advice = f"its sandbox hides {prefix}; add that to read_paths"
    program.supervisor.start()
    assert advice in program.adm("start", code=5).stderr
    assert advice in program.supervisor.adm("sandbox", program.folder, program.executable,
                                            code=None).stderr
    program.adm("unload")
    assert program.revise(read_paths=[str(prefix)]).start().task(ops.OP_NEXT, 1) == 2


def test_a_replay_is_confined_unless_told_otherwise(program):
    supervisor, secret = program.supervisor.start(), program.supervisor.folder / "secret"
    shutil.copy(built("tests/workers/probe"), program.folder / "real")
    program.executable.write_text(f"#!/bin/sh\ncat {secret}\nexec ./real\n")
    number = program.start().client.task(ops.OP_SEGV).crash_id
    wait_until(lambda: supervisor.json("crashes")["crashes"], "the report")

    assert b"Permission denied" in supervisor.adm("replay", number, code=5).stdout
    assert "--no-sandbox" in supervisor.adm("replay", number, "--", "env", code=1).stderr
    for debugger in [], ["--", "env"]:
        assert b"the secret" in supervisor.adm("replay", number, "--no-sandbox", *debugger,
                                               code=5).stdout
