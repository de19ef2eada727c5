"""meshadm top, on a terminal of a private tmux."""

import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest

import ops
import processes
from polling import wait_until
from supervisor import built
from test_permissions import NOBODY, as_nobody

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")

# It notes the terminal's modes before and after, and outlives a Ctrl-C.
SCRIPT = """trap : INT; stty -g >before
sh -c 'echo $$ >pid; exec "$@" 2>>stderr' - {}
code=$?; stty -g >after; echo "exit $code"; exec cat"""


class Terminal:
    def __init__(self, supervisor):
        self.supervisor, self.folder = supervisor, supervisor.folder
        self.command = ["tmux", "-u", "-f", "/dev/null", "-S", self.folder / "tmux"]
        self.server = supervisor.spawn([*self.command, "-D"])
        wait_until(lambda: self.tmux("list-sessions", check=False).returncode == 0, "tmux")

    def tmux(self, *args, check=True):
        return subprocess.run([*self.command, "-N", *map(str, args)], check=check,
                              env=self.supervisor.env, capture_output=True, encoding="utf-8")

    def top(self, *settings, size=(80, 24), meshadm=None):
        words = ["env", "-u", "NO_COLOR", "LC_ALL=C.UTF-8", "TERM=screen", *settings,
                 f"TEST_SUPERVISOR={self.folder}", *(meshadm or [built("meshadm")]), "top"]
        self.tmux("new-session", "-d", "-x", size[0], "-y", size[1], "-c", self.folder,
                  "sh", "-c", SCRIPT.format(shlex.join(map(str, words))))
        return self

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags).stdout

    def shows(self, *patterns):
        """Waits until the screen matches them all at once."""
        seen = [""]

        def matches():
            seen[0] = self.screen()
            return all(re.search(pattern, seen[0], re.MULTILINE) for pattern in patterns)

        try:
            wait_until(matches, patterns)
        except AssertionError as error:
            raise AssertionError(f"{error}; the screen was\n{seen[0]}") from None
        return seen[0]

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())


@pytest.fixture
def terminal(supervisor):
    terminal = Terminal(supervisor)
    yield terminal
    # A hang-up brings SIGCONT, which can leave LeakSanitizer waiting for ever at the exit.
    if (terminal.folder / "before").exists():
        terminal.press("q")
        wait_until((terminal.folder / "after").exists, "top to quit")
    terminal.tmux("kill-server")
    terminal.server.wait()


def test_it_shows_a_program_in_full(supervisor, terminal):
    program = supervisor.run(nodes=2, counters=["hits"], fields=["level:i32:0x200"])
    program.slot.view[0x200] = -7
    program.task(ops.OP_COUNT, ops.pair(0, 41))
    program.client.task(ops.OP_SEGV, 0)
    program.task(ops.OP_SLEEP, 20)
    program.client.task(9999)
    program.occupy(ops.OP_GATE, 1)
    terminal.top().shows(
        "^error .*does not know op 9999",
        r"^NAME +STATE +NODES +RATE/s +FAIL +QUEUE +P99 +CPU% +MEM +CRASHES",
        r"^test +running +2/2 +\d+ +50% +0 +[\d.]+m?s +\d+ +[\d.]+[KM] +1\b",
        "hits=41", "level:i32=-7", "^crash .*SIGSEGV", r"^ +[01] +\d+ busy .*▇$",
        r"^ +[01] +\d+ idle .*·$", "last words: null store", r"longest task [\d.]+m?s")
    assert "\x1b[32m" in terminal.screen("-e")
    program.open_gate(1)


@pytest.mark.parametrize("locale, wide", [("C.UTF-8", "日本"), ("C", r"\xe6\x97\xa5\xe6\x9c\xac")])
def test_output_stays_text_in_any_locale_and_without_colour(supervisor, terminal, locale, wide):
    probe = shlex.quote(str(built("tests/workers/probe")))
    supervisor.run(script=f"echo x{'日本' * 60}end; exec {probe}").task(ops.OP_PRINT_BINARY)
    screen = terminal.top(f"LC_ALL={locale}", "NO_COLOR=1", size=(110, 24)).shows(
        re.escape(r"before \x1b[2J\x1b]0;title\x07 \x00\x00 \xff\xc0\xaf\xe2\x82 \x0d after"),
        re.escape(f" x{wide}"), "^q quit")
    assert screen.count(" x" + wide) == 1 and "end" not in screen.split(" x" + wide)[1]
    assert screen.isascii() == (locale == "C")
    assert not re.search(r"\x1b\[(\d+;)*[34][0-8]", terminal.screen("-e"))


def test_it_scrolls_through_32_programs_and_256_nodes_at_any_size(supervisor, terminal):
    for number in range(31):
        supervisor.add(f"p{number}", script="").adm("load")
    supervisor.run("wide", nodes=256).wait_for(online=256)
    terminal.top().shows("program 1 of 32", "^p0 +stopped", r"^ +0 +- down")
    terminal.press("Down", "j", "k")
    terminal.shows("program 2 of 32", "^p1 0 done", "loaded into slot 1 ")
    terminal.press("End")
    terminal.shows("^wide +running +256/256", r"nodes 0-\d+ of 256")
    terminal.press(*"l" * 256)
    terminal.shows(r"-255 of 256", r"^ 255 +\d+ idle")
    terminal.resize(40, 8)
    terminal.shows(r"^NAME +STATE +RATE/s +CRASHES$", "^wide +running")
    terminal.resize(4, 2)
    terminal.shows(r"\Amesh\n")
    terminal.resize(150, 70)
    terminal.shows("^p0 +stopped", "^wide +running", r"CRASHES +TREND$", r"\A(.*\n){69}q quit")


def test_it_outlives_a_supervisor_that_is_paused_or_goes_away(supervisor, terminal):
    supervisor.run()
    terminal.top().shows("^test +running")
    os.kill(supervisor.pid, signal.SIGSTOP)
    terminal.shows("^STALE: .*paused", "^test +running")
    terminal.resize(60, 10)
    terminal.shows(r"\A(.*\n){9}q quit")
    supervisor.stop(signal.SIGKILL)
    terminal.shows("^STALE: no supervisor")
    supervisor.start().run("second")
    terminal.shows("^meshvisor ", "^second +running")


@pytest.mark.parametrize("way", ["q", "C-c", signal.SIGTERM])
def test_it_restores_the_terminal(terminal, way):
    terminal.top().shows("no program is loaded")
    modes = "display-message", "-p", "#{alternate_on} #{cursor_flag}"
    assert terminal.tmux(*modes).stdout == "1 0\n"
    if isinstance(way, str):
        terminal.press(way)
    else:
        os.kill(terminal.pid, way)
    terminal.shows("exit 0")
    assert terminal.tmux(*modes).stdout == "0 1\n"
    assert (terminal.folder / "after").read_text() == (terminal.folder / "before").read_text()


@pytest.mark.parametrize("kind", ["dumb", "no-such-terminal"])
def test_it_needs_a_terminal_that_it_can_draw_on(supervisor, terminal, kind):
    assert "needs a terminal" in supervisor.adm("top", code=1).stderr
    terminal.top(f"TERM={kind}").shows("exit 1")
    assert "check TERM" in supervisor.stderr


@processes.needs_root
def test_a_caller_sees_all_but_the_log(supervisor, terminal):
    supervisor.run().client.task(ops.OP_SEGV, 0)
    caller = as_nobody(supervisor, in_group=True)
    terminal.top(meshadm=["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}",
                          f"--groups={caller['extra_groups'][0]}", caller["executable"]])
    screen = terminal.shows(r"^test +running +1/1 +\d", "^crash .*SIGSEGV", "Only administrators")
    assert "last words" not in screen
