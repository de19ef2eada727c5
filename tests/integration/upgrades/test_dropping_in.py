"""Catalogs and manifests, as the supervisor meets them."""

import shutil

import pytest

import ops

CLEAN = 'name = "test"\nbackends = ["native"]\nview_bytes = 5000\ncounters = ["a#b", "c"]\n'
QUIRKS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(" = ", "\t=\t"),
    "no-last-newline": CLEAN.rstrip(),
    "single-quotes": CLEAN.replace('"', "'"),
    "underscores": CLEAN.replace("5000", "5_000"),
    "long-list": CLEAN.replace('["a#b", "c"]', '[\n  "a#b", # why\n  "c",\n]'),
}
# The fifth line, and words that give the cause or the fix.
MISTAKES = {
    "misspelt": ('restrat = "never"', 'did you mean "restart"'),
    "repeated": ("view_bytes = 1", "line 3"),
    "unit": ("task_ms = 5s", "5000"),
    "quoted-number": ('nodes = "4"', "quotes"),
    "curly-quotes": ("restart = \u201cnever\u201d", "curly"),
    "table": ("[limits]", "table"),
}


def catalog(supervisor):
    return [(entry["name"], entry["state"]) for entry in supervisor.json("catalog")["programs"]]


@pytest.mark.parametrize("quirk", QUIRKS)
def test_an_untidy_manifest_is_the_same_as_a_clean_one(supervisor, quirk):
    program = supervisor.add()
    program.manifest.write_bytes(QUIRKS[quirk].encode())
    status = program.start().status()
    assert (status["view_bytes"], status["counters"]) == (5000, {"a#b": 0, "c": 0})


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_its_file_line_and_fix(supervisor, mistake):
    line, words = MISTAKES[mistake]
    program = supervisor.add()
    program.manifest.write_bytes(f"{CLEAN}{line}\n".encode())
    for message in (program.adm("load", code=1).stderr,
                    supervisor.adm("check", program.folder, code=1).stderr,
                    supervisor.json("catalog")["programs"][0]["error"]):
        assert f"{program.manifest}:5: " in message and words in message
    assert not supervisor.status()


def test_utf_16_is_named(supervisor):
    program = supervisor.add()
    program.manifest.write_text(CLEAN, encoding="utf-16")
    message = program.adm("load", code=1).stderr
    assert f"{program.manifest}:1: " in message and "UTF-16" in message and "UTF-8" in message


def test_backups_in_the_catalog_are_ignored(supervisor):
    program = supervisor.add()
    for name in "test~", "test.dpkg-new", ".test.swp", "#test#":
        shutil.copytree(program.folder, supervisor.catalog / name)
        (program.folder / name.replace("test", "program.toml")).write_text("broken")
    assert catalog(supervisor) == [("test", "ok")]
    assert program.start().task(ops.OP_NEXT, 1) == 2


def test_only_sound_autostart_programs_start_by_themselves(unstarted):
    unstarted.add("auto", autostart=True)
    unstarted.add("broken", autostart=True, nodes=0)
    unstarted.add("gpu", autostart=True, backends=["cuda"])
    unstarted.add("manual")
    supervisor = unstarted.start()
    supervisor.adm("wait", "auto")
    assert list(supervisor.status()) == ["auto"]
    assert catalog(supervisor) == [("auto", "ok"), ("broken", "invalid"), ("gpu", "unsupported"),
                                   ("manual", "ok")]


def test_the_first_catalog_with_a_name_wins(unstarted):
    second = unstarted.folder / "second"
    unstarted.add(param=2)
    unstarted.add("only-second", param=2)
    unstarted.catalog.rename(second)
    first = unstarted.add(param=1)
    supervisor = unstarted.start("--catalog", second)
    assert first.start().task(ops.OP_FACT, ops.FACT_PARAM) == 1
    assert ("test", "shadowed") in catalog(supervisor)
    supervisor.adm("start", "only-second")


def test_a_broken_replacement_leaves_the_old_image_serving(supervisor, worker):
    program = supervisor.run(worker=worker)
    program.manifest.write_text("broken")
    program.executable.write_bytes(program.executable.read_bytes()[:1000])
    assert catalog(supervisor) == [("test", "invalid")]
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    assert program.task(ops.OP_NEXT, 1) == 2
