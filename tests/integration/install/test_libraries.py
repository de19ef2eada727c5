"""A worker's shared libraries: where it finds them, and what meshadm check says of them."""

import os
import shutil
import subprocess

import pytest

import ops
import sandboxes
from plain_host import worker_path
from polling import wait_until

# The library says that it was loaded, and the executable then becomes the usual worker.
LIBRARY = """#include <fcntl.h>
#include <unistd.h>
__attribute__((constructor)) static void loaded(void) { creat("loaded", 0600); }
unsigned la_version(unsigned version) { return version; }
void go(void) { execl("real", "real", (char *)0); }"""
MAIN = "void go(void); int main(void) { go(); }"
SANDBOX = sandboxes.ABI > 0


def compile_text(text, output, *options):
    subprocess.run(["gcc", "-xc", "-", "-o", output, *options], input=text.encode(), check=True)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    compile_text(LIBRARY, folder / "libgo.so", "-shared", "-fPIC")
    compile_text(MAIN, folder / "main", f"-L{folder}", "-lgo")
    return folder


def add(supervisor, parts, *link_options, env=(), **keys):
    program = supervisor.add(worker=parts / "main", request_bytes=64,
                             env=["ASAN_OPTIONS=detect_leaks=0", *env], **keys)
    shutil.copy(worker_path("probe"), program.folder / "real")
    if link_options:
        compile_text(MAIN, program.executable, f"-L{parts}", "-lgo", *link_options)
    return program


def complaint(program):
    return program.supervisor.routine("check", program.folder, code=1).stderr


def approve(program):
    program.supervisor.routine("check", program.folder)
    assert not (program.folder / "loaded").exists()


@pytest.mark.parametrize("state, sandbox", [("state", SANDBOX), ("a:b;$LIB", False)])
def test_a_library_beside_the_executable_is_missed_and_then_found(unstarted, parts, state, sandbox):
    program = add(unstarted, parts, sandbox=sandbox)
    [found] = unstarted.json("check", program.folder, code=1)["programs"]
    assert found["state"] == "invalid" and "needs libgo.so, which cannot be" in found["error"]
    library = program.executable.with_name("libgo.so")
    shutil.copy(parts / "libgo.so", library)
    approve(program)
    assert unstarted.routine("call", program.folder, input=b"ab").stdout == b"ba"
    if sandbox:
        listing = unstarted.routine("sandbox", program.folder, "--", "ldd", program.executable)
        assert f"libgo.so => {library}".encode() in listing.stdout

    unstarted.start("--state", unstarted.folder / state)
    program.start()
    library.unlink()
    crash = program.client.task(ops.OP_ABORT)
    assert program.call(b"ab") == b"ba"
    wait_until(lambda: unstarted.json("crashes")["crashes"], "the report")
    assert "SIGABRT" in unstarted.routine("replay", crash.crash_id, code=5).stderr


def test_the_manifests_search_path_still_counts(unstarted, parts):
    program = add(unstarted, parts, env=[f"LD_LIBRARY_PATH={parts}"])
    approve(program)
    assert unstarted.routine("call", program.folder, input=b"ab").stdout == b"ba"


def test_check_knows_what_a_sandbox_hides(unstarted, parts):
    program = add(unstarted, parts)
    unstarted.env["LD_LIBRARY_PATH"] = str(parts)
    approve(program)
    assert "cannot be found" in complaint(program.revise(sandbox=True))
    program.revise(env=[f"LD_LIBRARY_PATH={parts}"])
    assert f"its sandbox hides {os.path.realpath(parts)}/libgo.so" in complaint(program)
    approve(program.revise(read_paths=[str(parts)]))


def test_a_link_beside_the_executable_will_do_since_a_load_follows_it(unstarted, parts):
    program = add(unstarted, parts, sandbox=SANDBOX)
    program.executable.with_name("libgo.so").symlink_to(parts / "libgo.so")
    approve(program)
    assert unstarted.routine("call", program.folder, input=b"ab").stdout == b"ba"


def test_check_knows_what_a_load_does_not_copy(unstarted, parts):
    program = add(unstarted, parts, "-Wl,-rpath,$ORIGIN/..")
    shutil.copy(parts / "libgo.so", program.folder)
    assert "libgo.so, which a load does not copy" in complaint(program)


def test_check_names_a_damaged_library_and_a_missing_loader(unstarted, parts):
    program = add(unstarted, parts)
    program.executable.with_name("libgo.so").write_text("no library")
    assert "libgo.so: file too short" in complaint(program)
    assert "loader /no/ld.so" in complaint(add(unstarted, parts, "-Wl,-dynamic-linker,/no/ld.so"))


@pytest.mark.parametrize("option", ["--audit", "-dynamic-linker"])
def test_check_runs_no_code_that_the_executable_names(unstarted, parts, option):
    approve(add(unstarted, parts, f"-Wl,{option},{parts}/libgo.so"))
