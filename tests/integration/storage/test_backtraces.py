"""Where a worker crashed or hung: in a report, in the list of them, and at the end of a batch."""

import functools
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import ops
from plain_host import worker_path
from polling import wait_until
from sandboxes import needs_landlock
from supervisor import TARGET, built
from test_permissions import as_nobody, needs_root

SOURCE = Path(__file__).resolve().parents[3]
CRASHER = SOURCE / "tests/workers/crasher.c"
SANITIZERS = os.environ.get("SANITIZERS", "")
KEYS = {"request_bytes": 32, "backoff_ms": 1, "backoff_max_ms": 1, "counters": ["naps"]}

needs_libdw = pytest.mark.skipif("#define HAVE_LIBDW" not in built("config.h").read_text(),
                                 reason="this build has no libdw, so frames have no names")


def run(supervisor, worker="crasher", **keys):
    return supervisor.run(worker=worker, **(KEYS | keys))


def report(supervisor, number):
    return supervisor.json("crashes", "--id", number)


def shown(supervisor, *args):
    return supervisor.adm("crashes", *args).stdout.decode()


def crash(program, way, **options):
    """Returns the report."""
    reply = program.client.call(way.encode(), **options)
    assert reply.status == "crashed", reply
    return report(program.supervisor, reply.crash_id)


def functions(found):
    return [frame["function"] for frame in found["backtrace"]]


def own_frames(found):
    """Those of crasher.c, as (function, line)."""
    return [(frame["function"], frame["line"]) for frame in found["backtrace"]
            if (frame["file"] or "").endswith("crasher.c")]


@functools.cache
def line_of(comment):
    (number,) = (number for number, line in enumerate(CRASHER.read_text().splitlines(), 1)
                 if line.endswith(f"/* {comment} */"))
    return number


def build(variable, output, text, *flags):
    source = output.with_suffix(".cc" if variable == "CXX" else ".c")
    source.write_text(text)
    subprocess.run([*shlex.split(os.environ[variable]), "-g", "-o", output, source, *flags],
                   check=True)
    return output


def build_plugin(path, name, *flags):
    text = f"static void {name}(void) {{ *(volatile int *)8 = 0; }}\n"
    return build("CC", path, text + f"void plugin(void) {{ {name}(); }}\n", "-shared", "-fPIC",
                 *flags)


@needs_libdw
def test_a_segfault_has_its_address_functions_and_lines(supervisor):
    found = crash(run(supervisor), "segv")
    assert (found["signal"], found["fault_address"]) == (signal.SIGSEGV, 0x1230)
    assert own_frames(found)[:3] == [("store_inlined", line_of("store")),
                                     ("store", line_of("inlined call")),
                                     ("segv", line_of("outer call"))]
    inlined, outer = found["backtrace"][:2]
    assert (inlined["function"], inlined["inlined"]) == ("store_inlined", True)
    assert (outer["offset"], outer["inlined"]) == (inlined["offset"], False)
    assert inlined["module"] == f"{TARGET}/test" and "main" in functions(found)

    text = shown(supervisor, "--id", found["id"])
    assert "address     0x1230\n" in text
    assert re.search(rf"#0  store_inlined at \S*crasher.c:{line_of('store')} \(inlined\)\n", text)


@needs_libdw
@pytest.mark.parametrize("way, number, status, function, comment", [
    ("abort_here", signal.SIGABRT, None, "abort_here", "abort"),
    ("outlive_child", signal.SIGABRT, None, "abort_here", "abort"),
    ("crash_in_own_thread", signal.SIGSEGV, None, "store_inlined", "store"),
    ("panic", None, 101, "panic", "panic"),
    ("quit", None, 3, "quit", "exit")])
def test_other_ends_have_their_line(supervisor, way, number, status, function, comment):
    found = crash(run(supervisor), way)
    assert (found["signal"], found["exit_status"]) == (number, status)
    assert own_frames(found)[0] == (function, line_of(comment))
    assert (found["fault_address"] is None) == (number != signal.SIGSEGV)
    assert not re.search(r"worker-sdk/(blame|stack|guard)\.c", str(found["backtrace"]))


@needs_libdw
def test_a_fault_shows_the_access_that_was_out_of_bounds(supervisor):
    found = crash(run(supervisor), "pass_bounds")
    assert found["cause"] == "fault" and "mesh_sdk_fault" not in functions(found)
    assert own_frames(found)[0] == ("pass_bounds", line_of("bounds"))
    assert f" pass_bounds (crasher.c:{line_of('bounds')}) < task: " in shown(supervisor)


@needs_libdw
def test_a_call_through_a_null_pointer_shows_its_caller(supervisor):
    found = crash(run(supervisor), "call_null")
    assert found["backtrace"][0].items() >= {"module": None, "offset": 0, "function": None,
                                             "file": None, "line": None}.items()
    assert (found["fault_address"], functions(found)[1:3]) == (0, ["call_null", "task"])


@needs_libdw
def test_a_stack_overflow_beside_another_task(supervisor):
    program = run(supervisor, nodes=2, isolation="thread")
    napper = program.new_client().begin_call(b"nap")
    program.wait_for(counters={"naps": 1})
    found = crash(program, "overflow")
    assert (found["signal"], functions(found)) == (signal.SIGSEGV, ["overflow"] * 64)
    assert napper.reply().status == "interrupted"
    assert "outer frames were not recorded" in shown(supervisor, "--id", found["id"])


@needs_libdw
@pytest.mark.skipif(bool(SANITIZERS), reason="ASan has its own malloc")
def test_an_abort_inside_malloc(supervisor):
    found = crash(run(supervisor), "spoil_heap")
    assert found["signal"] == signal.SIGABRT and "malloc(): " in found["output"]
    assert own_frames(found)[0][0] == "spoil_heap"


@needs_libdw
def test_a_smashed_stack_gives_what_is_left_and_keeps_its_signal(supervisor):
    found = crash(run(supervisor), "smash_stack")
    assert (found["signal"], functions(found)[-1]) == (signal.SIGABRT, "smash_stack")


def test_a_signal_from_outside_says_nothing_of_a_task(supervisor):
    program = run(supervisor)
    napper = program.client.begin_call(b"nap")
    os.kill(program.wait_for(counters={"naps": 1})["pids"][0], signal.SIGABRT)
    found = report(supervisor, napper.reply().crash_id)
    assert (found["signal"], found["backtrace"]) == (signal.SIGABRT, [])


CXX_WORKER = """
#include <mesh/worker.h>
namespace codec {
struct Reader { int read(unsigned at); };
int Reader::read(unsigned at) { throw at; }
}
static uint32_t task(const mesh_worker_ctx *, uint32_t, uint32_t arg, void *)
{
    return [arg] { return codec::Reader().read(arg); }();
}
int main() { mesh_worker_program program = {nullptr, task, nullptr}; mesh_worker_run(&program); }
"""


@needs_libdw
def test_an_uncaught_exception_in_a_worker_on_the_shared_library(supervisor, tmp_path):
    libraries = built(".libs")
    worker = build("CXX", tmp_path / "worker", CXX_WORKER, *SANITIZERS.split(), f"-I{SOURCE}/abi",
                   f"-I{SOURCE}/worker-sdk", f"-L{libraries}", "-lmesh-worker",
                   f"-Wl,-rpath,{libraries}")
    found = crash(run(supervisor, worker, env=["ASAN_OPTIONS=handle_abort=0"]), "")
    assert found["signal"] == signal.SIGABRT and "std::terminate()" in functions(found)
    assert " codec::Reader::read(unsigned int) (worker.cc:5) < " in shown(supervisor)
    assert any("operator()" in (name or "") for name in functions(found))


def hang(supervisor, provoke):
    """A report with a backtrace. On a busy machine, a worker may be killed before it answers."""
    def attempt():
        last = len(supervisor.json("crashes")["crashes"])
        provoke()
        wait_until(lambda: len(supervisor.json("crashes")["crashes"]) > last, "the report")
        found = report(supervisor, last + 1)
        assert found["signal"] == signal.SIGKILL
        return found["backtrace"] and found

    return wait_until(attempt, "a hung task to say where it is")


@needs_libdw
@pytest.mark.parametrize("way", ["spin", "nap"])
def test_a_task_that_passes_task_ms_shows_where_it_was(supervisor, way):
    program = run(supervisor, task_ms=50)
    found = hang(supervisor, lambda: program.client.call(way.encode()))
    assert found["cause"] == "task_timeout" and "after task_ms (50 ms)" in found["message"]
    assert (own_frames(found)[0][0], found["fault_address"]) == (way, None)


@needs_libdw
def test_a_task_that_passes_its_calls_limit_under_a_wrapper(supervisor):
    program = run(supervisor, script=f"{shlex.quote(str(worker_path('crasher')))}; exit")
    found = hang(supervisor, lambda: program.adm("map", "--timeout", "50ms", input=b"nap", code=1))
    assert found["cause"] == "task_timeout" and own_frames(found)[0] == ("nap", line_of("nap"))


@needs_libdw
def test_an_abandoned_task_shows_where_it_was(supervisor):
    program = run(supervisor, cancel_ms=20)

    def abandon():
        naps = program.status()["counters"]["naps"]
        client = program.new_client().begin_call(b"nap")
        program.wait_for(counters={"naps": naps + 1})
        client.process.kill()

    found = hang(supervisor, abandon)
    assert found["cause"] == "abandoned" and own_frames(found)[0] == ("nap", line_of("nap"))


@needs_libdw
def test_among_threads_the_hung_one_is_asked(supervisor):
    program = run(supervisor, nodes=2, isolation="thread", task_ms=100)

    def hung_off_main():
        found = hang(supervisor, lambda: program.adm("map", input=b"nap_off_main\n" * 2, code=1))
        return "main" not in functions(found) and found

    assert own_frames(wait_until(hung_off_main))[0] == ("nap", line_of("nap"))


@needs_libdw
@pytest.mark.parametrize("max_tasks", [None, 1], ids=["fork", "keepers_child"])
def test_a_fork_of_a_template_shows_where_it_crashed_or_hung(supervisor, max_tasks):
    program = run(supervisor, preload=True, max_tasks=max_tasks)
    for way in "segv", "pass_bounds", "quit":
        assert way in functions(crash(program, way))
    assert program.status()["template_pid"]
    found = hang(supervisor, lambda: program.adm("map", "--timeout", "50ms", input=b"nap", code=1))
    assert own_frames(found)[0] == ("nap", line_of("nap"))
    assert f" nap (crasher.c:{line_of('nap')}) < task: " in shown(supervisor)


@pytest.mark.parametrize("way", ["nap_deaf", "nap_with_own_handler", "stop"])
def test_a_hung_task_that_does_not_answer_is_killed_all_the_same(supervisor, way):
    program = run(supervisor, task_ms=50)
    found = crash(program, way)
    assert (found["cause"], found["signal"]) == ("task_timeout", signal.SIGKILL)
    assert found["backtrace"] == [] and program.call(b"fine") == b""


def test_a_plain_worker_has_no_backtrace(supervisor):
    program = supervisor.run(worker="plain", task_ms=50)
    for op in ops.OP_HANG, ops.OP_SEGV:
        found = report(supervisor, program.client.task(op).crash_id)
        assert (found["backtrace"], found["fault_address"]) == ([], None)


def test_without_debug_information_a_frame_is_a_module_and_an_offset(supervisor, tmp_path):
    subprocess.run(["strip", "-o", tmp_path / "bare", worker_path("crasher")], check=True)
    found = crash(run(supervisor, tmp_path / "bare"), "segv")
    top = found["backtrace"][0]
    assert (top["function"], top["file"], top["line"]) == (None, None, None)
    assert f"#0  {TARGET}/test+{top['offset']:#x}\n" in shown(supervisor, "--id", found["id"])
    assert f" test+{top['offset']:#x} < test+0x" in shown(supervisor)
    named = subprocess.check_output(["addr2line", "-e", worker_path("crasher"), hex(top["offset"])])
    assert f"crasher.c:{line_of('store')}" in named.decode()


@needs_libdw
def test_names_come_from_the_reports_image_when_the_program_has_gone(supervisor):
    program = run(supervisor)
    before = crash(program, "segv")
    program.adm("unload")
    shutil.copy(worker_path("probe"), program.executable)
    supervisor.stop()
    supervisor.start()
    assert not list(supervisor.state.glob("images/*"))
    assert functions(before)[0] == "store_inlined" and report(supervisor, before["id"]) == before


@needs_libdw
def test_a_library_that_has_changed_gives_no_names(supervisor):
    program = supervisor.add(worker="crasher", env=["PLUGIN=./plugin.so"], **KEYS)
    build_plugin(program.folder / "plugin.so", "first")
    found = crash(program.start(), "call_plugin")
    assert functions(found)[:3] == ["first", "plugin", "call_plugin"]
    build_plugin(program.folder / "plugin.so", "other")
    assert functions(report(supervisor, found["id"]))[:3] == [None, None, "call_plugin"]


@needs_libdw
@needs_landlock
@pytest.mark.parametrize("write_paths, name", [([], "first"), (["plugin.so"], None)])
def test_no_file_that_a_sandboxed_worker_could_write_is_read(supervisor, write_paths, name):
    program = supervisor.add(worker="crasher", env=["PLUGIN=./plugin.so"], sandbox=True,
                             write_paths=write_paths, **KEYS)
    build_plugin(program.folder / "plugin.so", "first")
    found = functions(crash(program.start(), "call_plugin"))
    assert (found[0], found[2]) == (name, "call_plugin")


@needs_libdw
def test_a_library_without_a_build_id_is_named_only_inside_the_image(supervisor, tmp_path):
    outside = build_plugin(tmp_path / "plugin.so", "first", "-Wl,--build-id=none")
    assert functions(crash(run(supervisor, env=[f"PLUGIN={outside}"]), "call_plugin"))[0] is None
    program = supervisor.add("inside", script='PLUGIN="${0%/*}/plugin.so" exec "${0%/*}/real"',
                             **KEYS)
    shutil.copy(outside, program.executable.parent)
    shutil.copy(worker_path("crasher"), program.executable.with_name("real"))
    assert functions(crash(program.start(), "call_plugin"))[0] == "first"


@needs_libdw
def test_a_debug_file_is_found_beside_a_library_and_never_fetched(supervisor, tmp_path):
    plugin, debug = build_plugin(tmp_path / "plugin.so", "first"), tmp_path / "plugin.debug"
    subprocess.run(["objcopy", "--only-keep-debug", plugin, debug], check=True)
    subprocess.run(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", plugin], check=True)
    found = crash(run(supervisor, env=[f"PLUGIN={plugin}"]), "call_plugin")
    assert found["backtrace"][0].items() >= {"function": "first", "line": 1}.items()

    debug.unlink()
    with socket.create_server(("127.0.0.1", 0)) as server:
        supervisor.env |= {"DEBUGINFOD_URLS": f"http://127.0.0.1:{server.getsockname()[1]}",
                           "DEBUGINFOD_TIMEOUT": "1"}
        assert functions(report(supervisor, found["id"]))[:2] == [None, "plugin"]
        assert not select.select([server], [], [], 0)[0]


def top_frame(supervisor, plugin):
    return crash(run(supervisor, env=[f"PLUGIN={plugin}"]), "call_plugin")["backtrace"][0]


@needs_libdw
def test_a_debug_file_is_found_in_dot_debug(supervisor, tmp_path):
    plugin, debug = build_plugin(tmp_path / "plugin.so", "first"), tmp_path / ".debug/plugin.debug"
    debug.parent.mkdir()
    subprocess.run(["objcopy", "--only-keep-debug", plugin, debug], check=True)
    subprocess.run(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", plugin], check=True)
    assert top_frame(supervisor, plugin).items() >= {"function": "first", "line": 1}.items()


@needs_libdw
def test_a_function_that_the_linker_dropped_is_not_blamed(supervisor, tmp_path):
    kept = "void plugin(void) { *(volatile int *)8 = 0; }\n"
    dropped = ('__attribute__((visibility("hidden"))) void dropped(void) {\n'
               + '__asm__(".skip 4");\n' * 5000 + "}\n")
    plugin = build("CC", tmp_path / "plugin.so", kept + dropped, "-shared", "-fPIC",
                   "-ffunction-sections", "-Wl,--gc-sections")
    frame = top_frame(supervisor, plugin)
    assert frame["function"] == "plugin" and frame["line"] in (None, 1)


@needs_libdw
@pytest.mark.parametrize("symbol, name", [
    ("_ZN13$LT$a..P$u20$4dropE", "$LT$a..P$u20$::drop"), ("image.partition", "image.partition"),
    ("_Z4readi.part.0.cold", "read(int)")], ids=["rust", "go", "suffix"])
def test_a_name_loses_only_a_compilers_suffix(supervisor, tmp_path, symbol, name):
    plugin = build_plugin(tmp_path / "plugin.so", "first", "-g0")
    subprocess.run(["objcopy", f"--redefine-sym=first={symbol}", plugin], check=True)
    assert top_frame(supervisor, plugin)["function"] == name


@needs_libdw
def test_a_function_that_the_compiler_split_is_named_once(supervisor, tmp_path):
    source = ("#include <assert.h>\n#include <unistd.h>\n"
              "static void split(void) {\nassert(getpid() == 0);\nsync();\n}\n"
              "void plugin(void) { void (*volatile call)(void) = split; call(); }\n")
    plugin = build("CC", tmp_path / "plugin.so", source, "-shared", "-fPIC", "-O2")
    frames = crash(run(supervisor, env=[f"PLUGIN={plugin}"]), "call_plugin")["backtrace"]
    assert [frame["line"] for frame in frames if frame["function"] == "split"] == [4]


def test_a_forged_stack_stays_text(supervisor):
    found = crash(run(supervisor), "forge")
    assert found["fault_address"] == 2 ** 64 - 1
    assert [(frame["module"], frame["offset"]) for frame in found["backtrace"]] == [
        ("/dev/zero", 0), ('/\\x1b[2J\\xff"', 2 ** 64 - 1)]
    for text in shown(supervisor), shown(supervisor, "--id", found["id"]):
        assert "\\x1b[2J\\xff" in text and "\033" not in text


@needs_libdw
def test_crashes_of_one_bug_are_one_line(supervisor):
    program = run(supervisor)
    ways = ["abort_here", "segv", "overflow", "abort_there"] + ["segv", "overflow", "segv"] * 3
    for way in ways:
        assert program.client.call(way.encode()).status == "crashed"
    rows = [line.split(None, 4) for line in shown(supervisor).splitlines()[1:]]
    assert [(count, last, rest.split()[0]) for count, last, _, _, rest in rows] == [
        ("7", "13", "store_inlined"), ("4", "12", "overflow"), ("1", "1", "abort_here"),
        ("1", "4", "abort_there")]
    assert len(shown(supervisor, "--all").splitlines()) == 1 + len(ways)

    listed = supervisor.json("crashes")
    assert [item["group"] for item in listed["crashes"]] == [ways.index(way) for way in ways]
    assert listed["groups"][1] == {
        "count": 7, "last_id": 13, "program": "test",
        "place": f"store_inlined (crasher.c:{line_of('store')}) < store < segv"}


@needs_libdw
@pytest.mark.parametrize("is_private", [False, True], ids=["shared", "private"])
def test_a_batch_ends_with_where_its_inputs_crashed(unstarted, is_private):
    program = unstarted.add(worker="crasher", nodes=2, **KEYS)
    if not is_private:
        unstarted.start()
        program.start()
    said = unstarted.adm("map", program.folder if is_private else "test", code=1,
                         input=b"segv\nfine\n" * 200 + b"abort_here\n").stderr.splitlines()
    assert len(said) == 3 and "200 ok, 201 failed" in said[0]
    assert f": 200 crashes in store_inlined (crasher.c:{line_of('store')}) < store < " in said[1]
    assert ": 1 crash in abort_here (" in said[2] and "died of SIGABRT" in said[2]
    assert ("see meshadm crashes --id" in said[2]) != is_private


@needs_root
def test_a_caller_is_not_shown_where_it_crashed(supervisor):
    program, caller = run(supervisor), as_nobody(supervisor, in_group=True)
    done = program.adm("map", input=b"segv\n", code=1, **caller)
    assert b"SIGSEGV" in done.stdout and len(done.stderr.splitlines()) == 1
    status = program.adm("status", "--json", **caller).stdout
    assert not re.search(rb"store|crasher|backtrace", done.stdout + status)
    supervisor.adm("crashes", "--id", 1, code=4, **caller)
