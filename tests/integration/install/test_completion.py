"""Completion in an interactive bash, which finds the installed files by itself."""

import re
import shutil
from pathlib import Path

import pytest

from processes import pause
from supervisor import built
from test_install import Installation

LIBRARY = Path("/usr/share/bash-completion/bash_completion")
# Readline's keys: put every completion on the line, and go to the line's start.
INSERT_COMPLETIONS, GO_TO_START = "\x1b*", "\x01"

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="bash-completion is not installed")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("root"))


@pytest.fixture
def complete(installed, unstarted):
    """Gives the words that are offered at the end of a line."""
    def complete(line):
        env = {**unstarted.env, "TERM": "dumb", "INPUTRC": "/dev/null", "HISTFILE": "",
               "PATH": f"{unstarted.folder}:{installed.bin}:{unstarted.env['PATH']}",
               "XDG_DATA_DIRS": str(installed.find("bash-completion").parent)}
        bash = unstarted.spawn(["bash", "--norc", "-i"], env=env, start_new_session=True)
        keys = f". {LIBRARY}\n{line}{INSERT_COMPLETIONS}{GO_TO_START}echo \n"
        words = unstarted.finish(bash, input=keys.encode()).stdout.decode().split()
        return words[line.count(" "):]

    return complete


@pytest.fixture
def programs(supervisor):
    """One is only in the catalog, one is loaded too, and one is only loaded."""
    supervisor.add("alpha")
    supervisor.add("beta").adm("load")
    gone = supervisor.add("gone")
    gone.adm("load")
    shutil.rmtree(gone.folder)
    return ["alpha", "beta", "gone"]


def test_every_command_is_offered(complete, unstarted):
    commands = re.findall(r"^  ([a-z][a-z-]+) ", unstarted.adm("--help").stdout.decode(), re.M)
    assert "reset-view" in commands
    for line in "meshadm ", "meshadm --timeout 5s --json ", "meshadm help ":
        assert complete(line) == sorted(commands)
    assert complete("meshadm sta") == ["start", "status"]


@pytest.mark.parametrize("line, offered, not_offered", [
    ("meshadm -", "--help --json --socket --timeout --version", "--arg --rate"),
    ("meshadm call x -", "--arg --json", "--rate -f"),
    ("meshadm logs -", "-f --json", "--arg"),
    ("meshadm bench x --", "--arg --in-flight --rate --warm-up --timeout", "-f"),
    ("meshvisord -", "--catalog --logs --no-watch --shm --socket --state --version", "--json"),
])
def test_a_command_is_offered_its_own_options(complete, line, offered, not_offered):
    words = set(complete(line))
    assert set(offered.split()) <= words and not set(not_offered.split()) & words


def test_program_names_are_offered_where_one_goes(complete, programs):
    for line in "meshadm start ", "meshadm status ", "meshadm logs -f ", "meshadm call --arg 1 ":
        assert complete(line) == programs
    assert complete("meshadm stop b") == ["beta"]
    for line in "meshadm start alpha ", "meshadm scale alpha ", "meshadm call --arg ":
        assert complete(line) == []


@pytest.mark.parametrize("option", ["--socket ~/control", "--socket=control"])
def test_names_come_from_the_socket_on_the_line(complete, supervisor, programs, option):
    assert complete(f"meshadm {option} start a") == ["alpha"]
    assert complete(f"meshadm {option}-not start ") == []


def test_a_paused_supervisor_does_not_hang_the_shell(complete, supervisor, programs):
    pause(supervisor.pid)
    assert complete("meshadm start ") == []


def test_paths_and_choices_are_offered(complete, unstarted):
    (unstarted.folder / "x-file").touch()
    (unstarted.folder / "x-folder").mkdir()
    for line in "meshadm new x", "meshadm check a b x", "meshvisord --catalog x":
        assert complete(line) == ["x-folder"]
    for line in "meshadm --socket x", "meshadm bench a --file x":
        assert complete(line) == ["x-file", "x-folder"]
    assert complete("meshvisord --shm ") == ["memfd", "posix"]
    assert complete("meshvisord --shm=p") == ["--shm=posix"]


def test_a_new_command_needs_no_change_to_the_completion(complete, unstarted, programs):
    newer = unstarted.folder / "meshadm"
    newer.write_text(f"""#!/bin/sh
        case $* in
        --help) printf 'Commands:\\n  stash NAME FILE  a new one\\n' ;;
        'stash --help') echo 'Usage: meshadm [OPTION]... stash NAME [--id N] FILE' ;;
        *) exec {built("meshadm")} "$@" ;;
        esac""")
    newer.chmod(0o755)
    assert complete("meshadm st") == ["stash"]
    assert complete("meshadm stash --") == ["--id"]
    assert complete("meshadm stash --id 7 ") == programs
    assert complete("meshadm stash alpha stde") == ["stderr"]
