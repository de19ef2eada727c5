"""What a program's author depends on: headers that stand alone, and a small, closed library."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[3]
ROOTS = [SOURCE / "abi", SOURCE / "worker-sdk"]
HEADERS = {str(path.relative_to(root)): path
           for root in ROOTS for path in sorted(root.glob("mesh/**/*.h"))}

WARNINGS = ["-Werror", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion",
            "-Wsign-conversion", "-Wundef", "-Wcast-align", "-Wcast-qual", "-Wredundant-decls"]
LANGUAGES = {
    "c11": ("CC", "cc", ["-xc", "-std=c11", "-Wstrict-prototypes", "-Wmissing-prototypes"]),
    "c++17": ("CXX", "c++", ["-xc++", "-std=c++17"]),
}
each_language = pytest.mark.parametrize("language", LANGUAGES)
each_header = pytest.mark.parametrize("header", HEADERS)


def output_of(command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True,
                          env={**os.environ, "LC_ALL": "C"})
    assert done.returncode == 0, done.stderr
    return done.stdout


def compile_text(language, text, *options):
    variable, default, flags = LANGUAGES[language]
    compiler = shlex.split(os.environ.get(variable, default))
    includes = [f"-I{root}" for root in ROOTS]
    return output_of([*compiler, *flags, *WARNINGS, *includes, "-", *options], text)


def includes_of(header):
    return set(re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', HEADERS[header].read_text(), re.M))


@pytest.fixture
def library():
    if os.environ.get("SANITIZERS"):
        pytest.skip("sanitizers add their own libraries, symbols and code")
    return Path(os.environ["BUILD_DIR"]) / ".libs" / "libmesh-worker.so"


@each_language
@each_header
def test_a_header_compiles_alone_and_twice(header, language):
    text = f"#include <{header}>\n" * 2 + "int main(void) { return 0; }\n"
    assert compile_text(language, text, "-fsyntax-only") == ""


@each_header
def test_a_header_includes_only_three_system_headers(header):
    assert includes_of(header) - set(HEADERS) <= {"stdbool.h", "stddef.h", "stdint.h"}


@pytest.mark.parametrize("header, brought", [
    ("worker.h", ["worker_ctx.h"]),
    ("worker_ctx.h", ["mailbox.h"]),
    ("abi/ext.h", ["abi/base.h", "abi/control_block.h", "abi/placement.h", "abi/fields.h"]),
])
def test_a_header_brings_in_those_that_programs_expect(header, brought):
    assert {f"mesh/{name}" for name in brought} <= includes_of(f"mesh/{header}")


def test_a_program_may_use_names_that_libc_has():
    text = "".join(f"#include <{header}>\n" for header in HEADERS)
    text += "static int send, read, time;\nint main(void) { return send + read + time; }\n"
    assert compile_text("c11", text, "-fsyntax-only") == ""


@each_language
def test_a_program_links_with_the_shared_library(library, language, tmp_path):
    text = """
        #include <mesh/abi/backend.h>
        #include <mesh/worker.h>
        static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
        {
            return user ? op : mesh_ctx_view_u32(ctx, arg);
        }
        int main(void)
        {
            const mesh_worker_program program = {NULL, task, NULL};
            if (mesh_worker_now_ns() == 0)
                mesh_worker_run(&program);
            return MESH_BACKENDS[MESH_BACKEND_NATIVE][0];
        }
    """
    folder = library.parent.resolve()
    compile_text(language, text, "-o", tmp_path / "program", f"-L{folder}", "-lmesh-worker",
                 f"-Wl,-rpath,{folder}")
    assert subprocess.run([tmp_path / "program"]).returncode == ord("n")


def test_the_library_needs_libc_alone(library):
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", output_of(["readelf", "-d", library]))
    # The dynamic loader is part of libc, and on arm64 it holds the stack protector's canary.
    assert [name for name in needed if not name.startswith("ld-linux")] == ["libc.so.6"]


def listed_symbols():
    script = (SOURCE / "worker-sdk" / "libmesh-worker.sym").read_text()
    return set(re.findall(r"^\s+(\w+);", script, re.M))


def test_the_library_exports_exactly_its_version_script(library):
    rows = map(str.split, output_of(["nm", "-D", "--defined-only", library]).splitlines())
    assert {name.split("@")[0] for _, kind, name in rows if kind != "A"} == listed_symbols()


def test_the_version_script_lists_every_function_that_the_headers_declare():
    text = HEADERS["mesh/worker.h"].read_text() + HEADERS["mesh/worker_ctx.h"].read_text()
    functions = {name for name in listed_symbols() if name.islower()}
    assert set(re.findall(r"\b(mesh_\w+)\(", text)) == functions


def test_the_manual_describes_every_symbol():
    manual = (SOURCE / "man" / "mesh-worker.3").read_text().partition(".Sh DESCRIPTION")[2]
    assert listed_symbols() - set(re.findall(r"\w+", manual)) == set()


def test_the_library_has_under_72_kib_of_code(library):
    """libgcc's unwinder is 20 KiB of it."""
    code = re.search(r"^\.text\s+(\d+)", output_of(["size", "-A", library]), re.M)
    assert 0 < int(code[1]) < 72 * 1024
