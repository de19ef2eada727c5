"""What `make install` gives a user: programs and SDKs that work without the source tree."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

import sandboxes

SOURCE = Path(__file__).resolve().parents[3]
PATIENCE_SECONDS = 120
# Libraries that were built with sanitizers link only into programs that are.
SANITIZERS = os.environ.get("SANITIZERS", "")
LANGUAGES = {"c11": ("CC", "cc", "-xc"), "c++17": ("CXX", "c++", "-xc++")}


def output_of(*command, text="", cwd=None, **variables):
    # The make that runs the tests must not pass its flags and jobs on to ours.
    inherited = {name: value for name, value in os.environ.items()
                 if name not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")}
    done = subprocess.run(command, input=text, capture_output=True, text=True, cwd=cwd,
                          env={**inherited, "LC_ALL": "C", **variables}, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Installation:
    """The configured prefix, under a DESTDIR. Another prefix would mean another build."""

    def __init__(self, root):
        self.root = root
        self.make("install")
        self.bin = self.find("meshadm").parent
        self.lib = self.find("libmesh-client.so").parent
        self.variables = {"PKG_CONFIG_PATH": str(self.find("mesh-client.pc").parent),
                          "PKG_CONFIG_SYSROOT_DIR": str(root)}

    def make(self, target):
        output_of("make", "-C", os.environ["BUILD_DIR"], target, f"DESTDIR={self.root}")

    def files(self):
        return [path for path in self.root.rglob("*") if not path.is_dir()]

    def find(self, name):
        [path] = self.root.rglob(name)
        return path

    def run(self, *command, **options):
        return output_of(*command, **self.variables, **options)

    def flags(self, *options):
        return shlex.split(self.run("pkg-config", *options))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("root"))


@pytest.fixture(scope="module")
def hello_socket(installed):
    """The socket of an installed supervisor that runs the program from `meshadm new hello`."""
    meshadm = installed.bin / "meshadm"
    # Not pytest's folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="mesh-") as folder:
        socket = f"{folder}/control"
        installed.run(meshadm, "new", "hello", cwd=folder)
        installed.run("make", "-C", "hello", cwd=folder,
                      CFLAGS=f"-O2 -Wall -Wextra -Werror {SANITIZERS}")
        installed.run(meshadm, "check", "hello", cwd=folder)
        supervisor = subprocess.Popen([installed.bin / "meshvisord", "--catalog", folder,
                                       "--state", f"{folder}/.state", "--socket", socket])
        try:
            installed.run(meshadm, "--socket", socket, "wait", "hello")
            yield socket
            supervisor.terminate()
            assert supervisor.wait(PATIENCE_SECONDS) == 0
        finally:
            supervisor.kill()
            supervisor.wait()


def manual_example():
    examples = (SOURCE / "man" / "mesh-client.3").read_text().partition(".Sh EXAMPLES")[2]
    return re.search(r"^\.Bd.*?\n(.*?)^\.Ed", examples, re.M | re.S)[1].replace("\\e", "\\")


def listed_symbols():
    script = (SOURCE / "client-sdk" / "libmesh-client.sym").read_text()
    return set(re.findall(r"^\s+(\w+);", script, re.M))


def test_a_new_program_answers_calls_from_a_sandboxed_fork(installed, hello_socket):
    meshadm = [installed.bin / "meshadm", "--socket", hello_socket]
    assert installed.run(*meshadm, "call", "hello", text="world") == "hello, world"
    [status] = json.loads(installed.run(*meshadm, "status", "hello", "--json"))["programs"]
    assert (status["sandbox"], status["preloaded"]) == (sandboxes.ABI > 0, True)


def test_a_new_cpp_program_fails_a_call_that_throws_and_goes_on(installed, hello_socket):
    meshadm = [installed.bin / "meshadm", "--socket", hello_socket]
    draft = Path(hello_socket).parent / ".drafts/plus"  # which the supervisor does not watch
    installed.run(*meshadm, "new", "--cpp", draft)
    source = draft / "worker.cc"
    source.write_text(source.read_text().replace("    return std::string(", """
        if (request == "what") throw std::runtime_error("100%s wrong");
        if (request == "int") throw 1;
        return std::string(""").replace("#include <string>", "#include <stdexcept>"))
    installed.run("make", "-C", draft, CXXFLAGS=f"-Wall -Wextra -Werror {SANITIZERS}")
    installed.run(*meshadm, "check", draft)
    draft.rename(draft.parents[1] / "plus")
    installed.run(*meshadm, "start", "plus")

    done = subprocess.run([*meshadm, "map", "plus", "--keep-order"], input=b"what\nint\nyou",
                          capture_output=True, timeout=PATIENCE_SECONDS)
    what, other, you = map(json.loads, done.stdout.splitlines())
    assert what["status"] == other["status"] == "failed" and "100%s wrong" in what["error"]
    assert you["output"] == "hello, you"
    [status] = json.loads(installed.run(*meshadm, "status", "plus", "--json"))["programs"]
    assert (status["sandbox"], status["preloaded"]) == (sandboxes.ABI > 0, True)
    assert status["crashes"] == 0


@pytest.mark.parametrize("linkage", ["shared", "static"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_the_manuals_caller_builds_and_is_answered(installed, hello_socket, language, linkage,
                                                   tmp_path):
    variable, default, language_flag = LANGUAGES[language]
    caller = tmp_path / "caller"
    if linkage == "shared":
        libraries = [*installed.flags("--libs", "mesh-client"), f"-Wl,-rpath,{installed.lib}"]
    else:
        libraries = ["-Wl,-Bstatic", *installed.flags("--static", "--libs", "mesh-client"),
                     "-Wl,-Bdynamic"]
    output_of(*shlex.split(os.environ.get(variable, default)), f"-std={language}", "-Wall",
              "-Wextra", "-Wpedantic", "-Werror", *SANITIZERS.split(),
              *installed.flags("--cflags", "mesh-client"), "-o", caller, language_flag, "-",
              *libraries, text=manual_example())

    assert ("libmesh-client.so" in output_of("readelf", "-d", caller)) == (linkage == "shared")
    assert output_of(caller, "you", MESHVISOR_SOCKET=hello_socket) == "hello, you\n"


def test_the_client_library_exports_exactly_its_version_script(installed):
    listing = output_of("nm", "-D", "--defined-only", installed.lib / "libmesh-client.so")
    rows = map(str.split, listing.splitlines())
    assert {name.split("@")[0] for _, kind, name in rows if kind != "A"} == listed_symbols()


def test_the_client_header_and_manual_have_every_symbol(installed):
    header = installed.find("client.h").read_text()
    manual = installed.find("mesh-client.3").read_text().partition(".Sh DESCRIPTION")[2]
    assert set(re.findall(r"\b(mesh_\w+)\(", header)) == listed_symbols()
    assert listed_symbols() - set(re.findall(r"\w+", manual)) == set()


@pytest.mark.parametrize("program, page", [("meshadm", "meshadm.1"),
                                           ("meshvisord", "meshvisord.8")])
def test_a_manual_has_every_command_and_option_of_the_help(installed, program, page):
    usage = installed.run(installed.bin / program, "--help")
    manual = installed.find(page).read_text()
    commands = set(re.findall(r"^  ([a-z][a-z-]+) ", usage, re.M))
    options = set(re.findall(r"--([a-z-]+)", usage))
    assert commands - set(re.findall(r"\bCm ([a-z-]+)", manual)) == set()
    assert options - set(re.findall(r"\bFl -([a-z-]+)", manual)) == set()


def test_every_public_header_and_manual_is_installed(installed):
    public = [*SOURCE.glob("*/mesh/**/*.h"), *SOURCE.glob("man/*.[1-8]")]
    assert {path.name for path in public} - {path.name for path in installed.files()} == set()


def test_uninstall_leaves_no_file(tmp_path):
    installation = Installation(tmp_path)
    installation.make("uninstall")
    assert installation.files() == []
