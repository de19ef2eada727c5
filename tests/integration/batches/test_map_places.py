"""Where meshadm map --out-dir puts a response, and what it does if something is there."""

import os
from pathlib import Path

import pytest

from batches import OBEY, RESULTS, RESUME, lines, parse, recorded, statuses, tasks_run
from polling import wait_until


@pytest.fixture
def program(supervisor):
    (supervisor.folder / "out").mkdir()
    return supervisor.run(request_bytes=64)


def write(program, texts):
    for name, text in texts.items():
        (program.supervisor.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (program.supervisor.folder / name).write_text(text)


def outputs(program):
    out = program.supervisor.folder / "out"
    return {str(path.relative_to(out)): path.read_text() for path in out.rglob("*")
            if path.is_file()}


def run(program, names, *flags, code=0):
    done = program.supervisor.routine("map", program.name, "--files", "--out-dir", "out", *OBEY,
                                      *flags, input=lines(*names), code=code)
    return recorded(program) if "--results" in flags else parse(done.stdout)


def need_seals(program):
    try:
        os.setxattr(program.supervisor.folder / "out", "user.test", b"")
    except OSError:
        pytest.skip("this file system has no extended attributes")


def test_a_suffix_is_added_and_a_resume_knows_it(program):
    write(program, {"a.pdf": "ab", "in/b": "cd", "c" * 252: "ef"})
    names, flags = ["a.pdf", "in/b", "c" * 252], ("--suffix", ".txt", *RESUME)
    a, _, long = run(program, names, *flags, code=1)
    assert a["output_file"] == "out/a.pdf.txt" and "longer than 255" in long["error"]
    write(program, {"in/b": "xy"})
    run(program, names, *flags, code=1)
    assert outputs(program) == {"a.pdf.txt": "ba", "in/b.txt": "yx"} and tasks_run(program) == 3


def test_a_file_of_the_users_costs_no_work_and_goes_only_with_overwrite(program):
    need_seals(program)
    mine = {"a": "mine", "bad": "mine", "folder/kept": "mine"}
    write(program, {"a": "ab", "bad": "silent", "folder": "cd"})
    write(program, {f"out/{name}": text for name, text in mine.items()})
    names = ["a", "bad", "folder"]
    rows = run(program, names, *RESUME, code=1)
    assert [(row["status"], row["started"]) for row in rows] == [("failed", False)] * 3
    assert "out/a exists" in rows[0]["error"] and "--overwrite" in rows[0]["error"]
    assert outputs(program) == mine and tasks_run(program) == 0
    rows = run(program, names, *RESULTS, "--retry-failed", "--overwrite", code=1)
    assert statuses(rows) == ["ok", "failed", "failed"] and tasks_run(program) == 2
    assert outputs(program) == mine | {"a": "ba"}


def test_an_earlier_output_is_a_conflict_once_it_or_its_input_has_changed(program):
    need_seals(program)
    names = ["same", "input", "output"]
    write(program, dict.fromkeys(names, "ab"))
    run(program, names)
    write(program, {"input": "cd", "out/output": "mine"})
    assert statuses(run(program, names, code=1)) == ["ok", "failed", "failed"]
    assert tasks_run(program) == 4
    run(program, names, "--overwrite")
    assert outputs(program) == {"same": "ba", "input": "dc", "output": "ba"}


def test_a_file_that_appears_while_its_input_runs_is_kept(program):
    write(program, {"a": "gate"})
    process = program.begin_adm("map", "--files", "--out-dir", "out", *OBEY)
    process.stdin.write(b"a\n")
    process.stdin.flush()
    wait_until(lambda: tasks_run(program) == 1, "the task to start")
    write(program, {"out/a": "mine"})
    program.open_gate(0)
    [row] = parse(program.supervisor.finish(process, code=1).stdout)
    assert "was kept" in row["error"] and outputs(program) == {"a": "mine"}


def test_the_second_of_two_inputs_with_one_output_never_runs(program):
    need_seals(program)
    absolute = program.supervisor.folder / "a"
    relative = str(Path(*absolute.parts[1:]))
    write(program, {"a": "absolute", relative: "relative"})
    # First while the other is in flight, and then when that has been written by an earlier run.
    for flag in "--resume", "--retry-failed":
        first, second = run(program, [relative, absolute], *RESULTS, flag, "--overwrite", code=1)
        assert first["status"] == "ok" and "another input's output" in second["error"]
        assert outputs(program) == {relative: "evitaler"} and tasks_run(program) == 1


def test_an_input_that_is_named_twice_is_no_conflict(program):
    write(program, {"a": "ab"})
    assert statuses(run(program, ["a", "./a"])) == ["ok", "ok"]


def test_overwrite_spares_the_input_the_results_and_links(program):
    write(program, {"a": "ab", "result": "cd", "link": "ef", "elsewhere": "mine"})
    here = program.supervisor.folder
    (here / "links").symlink_to("elsewhere")
    [row] = run(program, ["a"], "--out-dir", ".", "--overwrite", code=1)
    assert "the input itself" in row["error"]
    result, link = run(program, ["result", "link"], "--out-dir", ".", "--suffix", "s",
                       "--overwrite", *RESULTS, code=1)
    assert "results go" in result["error"] and "a link" in link["error"]
    assert (here / "links").read_text() == "mine" and tasks_run(program) == 0


def test_a_command_takes_both_options(unstarted):
    (unstarted.folder / "a").write_text("ab")
    (unstarted.folder / "a.up").write_text("old")
    unstarted.routine("map", "--files", "--out-dir", ".", "--suffix", ".up", "--overwrite",
                      "--no-sandbox", "--", "tr", "a-z", "A-Z", input=b"a")
    assert (unstarted.folder / "a.up").read_text() == "AB"


@pytest.mark.parametrize("words, cause", [
    ("--suffix .txt", "need --out-dir"), ("--overwrite", "need --out-dir"),
    ("--out-dir out --suffix /../a", "end of a file's name")])
def test_mistakes_are_named(unstarted, words, cause):
    assert cause in unstarted.routine("map", "test", "--files", *words.split(), code=2).stderr
