"""The catalog watch and SIGHUP: programs come, change and go with their folders."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

import ops
from interceptor import HOLD, Interceptor
from polling import wait_until
from supervisor import Program

PT_LOADS = 0x7C


@pytest.fixture
def watching(unstarted):
    unstarted.watches = True
    return unstarted


def await_scan(supervisor):
    """For showing that something does not happen: what changed before this has been acted on."""
    marker = supervisor.add(f"z{time.monotonic_ns() % 10**12}", autostart=True)
    if not supervisor.watches:
        os.kill(supervisor.pid, signal.SIGHUP)
    marker.adm("wait")
    marker.adm("unload")


def await_param(program, param):
    wait_until(lambda: program.task(ops.OP_FACT, ops.FACT_PARAM) == param, f"param {param}")
    program.wait_for(upgrading=False)


def test_a_program_comes_changes_and_goes_and_no_other_is_touched(watching):
    other = watching.add("other", autostart=True)
    supervisor = watching.start()
    other.adm("wait")
    pid, manual = other.pid, supervisor.add("manual")
    program = supervisor.add(autostart=True, param=1)
    program.adm("wait")
    await_param(program.revise(param=2), 2)
    shutil.rmtree(program.folder)
    wait_until(lambda: "test" not in supervisor.status(), "the unload")
    assert other.pid == pid and manual.name not in supervisor.status()
    supervisor.require_rest()


def test_sighup_rescans_and_nothing_else_does_without_the_watch(supervisor):
    program, gone = supervisor.run(param=1), supervisor.run("gone")
    program.revise(param=2)
    supervisor.add("new", autostart=True)
    shutil.rmtree(gone.folder)
    supervisor.wait_ticks(2)
    assert program.task(ops.OP_FACT, ops.FACT_PARAM) == 1
    assert set(supervisor.status()) == {"test", "gone"}
    os.kill(supervisor.pid, signal.SIGHUP)
    await_param(program, 2)
    wait_until(lambda: set(supervisor.status()) == {"test", "new"}, "the rescan")


def test_a_slow_copy_over_the_executable_is_one_upgrade_at_the_end(watching):
    """A script, since half of one looks as sound as the whole."""
    real = watching.add("real").executable
    supervisor = watching.start()
    program = supervisor.run(script=f"exec {real}")
    pid = program.pid
    with open(program.executable, "w") as file:
        for piece in ["#!/bin/sh\n", f"exec {real}\n", *["# more\n"] * 8]:
            file.write(piece)
            file.flush()
            if piece.startswith("exec"):
                await_scan(supervisor)
                assert program.pid == pid
    wait_until(lambda: program.status()["previous_image"], "the upgrade")
    await_scan(supervisor)
    assert program.slot.entry[PT_LOADS] == 2 and program.status()["last_crash"] is None


@pytest.mark.parametrize("pieces", [1, 10])
def test_a_running_executable_can_be_overwritten_in_place(watching, pieces):
    """As by cp, which the kernel would refuse if the worker ran from this very file."""
    program = watching.start().run()
    pid, new = program.pid, program.executable.read_bytes() + b"another build"
    size = len(new) // pieces + 1
    with open(program.executable, "wb", buffering=0) as file:
        for start in range(0, len(new), size):
            assert program.task(ops.OP_PID) == pid
            file.write(new[start:start + size])
    wait_until(lambda: program.status()["previous_image"], "the upgrade")
    status = program.wait_for(upgrading=False, upgrade_error=None, last_crash=None)
    assert Path(f"/proc/{status['pids'][0]}/exe").read_bytes() == new
    assert program.slot.entry[PT_LOADS] == 2


def test_a_truncated_executable_leaves_the_old_image_to_serve_and_restart(watching):
    program = watching.start().run()
    pid, image = program.pid, program.status()["image"]
    program.executable.write_bytes(program.executable.read_bytes()[:1000])
    assert str(program.executable) in wait_until(lambda: program.status()["upgrade_error"])
    assert program.task(ops.OP_PID) == pid
    assert program.client.task(ops.OP_SEGV).status == "crashed"
    assert program.task(ops.OP_PID) != pid and program.status()["image"] == image


def test_a_broken_folder_leaves_the_old_image_until_it_is_mended(watching):
    program = watching.start().run(folder="elsewhere", param=1)
    pid = program.pid
    program.manifest.write_text("broken")
    wait_until(lambda: program.status()["upgrade_error"], "the refusal")
    assert program.pid == pid
    program.revise()
    assert program.wait_for(upgrade_error=None)["pids"] == [pid]
    await_param(program.revise(param=2), 2)


def test_a_rollback_holds_until_the_folder_changes_again(supervisor):
    program = supervisor.run(param=1)
    program.revise(param=2).adm("upgrade")
    program.adm("rollback")
    program.manifest.write_text(program.manifest.read_text() + "# only a comment\n")
    await_scan(supervisor)
    supervisor.stop()
    supervisor.start()
    assert program.task(ops.OP_FACT, ops.FACT_PARAM) == 1
    program.revise(param=3)
    await_scan(supervisor)
    await_param(program, 3)


def test_a_folder_that_follows_a_rollback_under_way_can_go_forward_again(supervisor):
    program = supervisor.add(param=1, env=["START_AWAITS=ready"])
    (ready := program.folder / "ready").touch()
    program.start().revise(param=2).adm("upgrade")
    ready.unlink()
    waiting = program.begin_adm("rollback")
    program.wait_for(upgrading=True)
    program.revise(param=1)
    await_scan(supervisor)
    ready.touch()
    supervisor.finish(waiting)
    program.revise(param=2)
    await_scan(supervisor)
    await_param(program, 2)


def test_a_folder_that_changes_during_a_long_scan_is_one_upgrade(watching):
    programs = [watching.add(name, autostart=True, param=1) for name in ("a", "b", "c")]
    for program in programs[:2]:  # so that they can change unseen, and wait for the SIGHUP
        os.link(program.executable, watching.folder / program.name)
    interceptor = Interceptor()
    watching.start(prepare=interceptor.install)
    interceptor.decide = lambda call: HOLD if call.change == "mkdir" else None
    for program in programs[:2]:
        with open(watching.folder / program.name, "ab") as file:
            file.write(b"new")
    os.kill(watching.pid, signal.SIGHUP)
    wait_until(lambda: interceptor.held, "the first copy")
    last = programs[2].rebuild().revise(param=2)
    watching.wait_ticks(3)
    interceptor.release()
    await_param(last, 2)
    assert sum("has begun" in line for line in last.log()) == 1


def test_a_failed_upgrade_is_not_tried_again_unasked(supervisor):
    program = supervisor.run()
    program.revise(env=["START_NEEDS=file"], param=2).adm("upgrade", code=5)
    (program.folder / "file").touch()
    await_scan(supervisor)
    assert program.task(ops.OP_FACT, ops.FACT_PARAM) == 0
    program.adm("upgrade")
    assert program.task(ops.OP_FACT, ops.FACT_PARAM) == 2


def test_an_unloaded_autostart_program_stays_out_until_it_changes(supervisor):
    program = supervisor.run(autostart=True)
    program.adm("unload")
    await_scan(supervisor)
    supervisor.stop()
    assert "test" not in supervisor.start().status()
    program.rebuild()
    await_scan(supervisor)
    program.adm("wait")


def test_an_unload_does_not_outlast_a_version_without_autostart(supervisor):
    program = supervisor.run(autostart=True)
    program.adm("unload")
    for autostart in False, True:
        program.revise(autostart=autostart)
        await_scan(supervisor)
    assert "test" in supervisor.status()


def test_a_change_is_not_forgotten_when_the_catalogs_cannot_be_read(watching):
    program = watching.add(autostart=True, param=1)
    failed = "program folders; remove some"
    crowd = [watching.catalog / f"empty{number}" for number in range(1024)]
    for folder in crowd[1:]:
        folder.mkdir()
    watching.start()
    crowd[0].mkdir()
    wait_until(lambda: failed in watching.stderr, "a scan to fail")
    watching.wait_ticks(2)
    failures = watching.stderr.count(failed)
    program.revise(param=2)
    wait_until(lambda: watching.stderr.count(failed) > failures, "its scan to fail")
    crowd[0].rmdir()
    await_param(program, 2)


def test_a_workers_data_does_not_keep_its_folder_from_settling(watching):
    supervisor = watching.start()
    program = supervisor.run(param=1)
    script = "while :; do echo x >>data; mkdir d; rmdir d; sleep 0.05; done"
    busy = supervisor.spawn(["sh", "-c", script], cwd=program.folder)
    await_param(program.revise(param=2), 2)
    busy.kill()
    busy.wait()


def test_a_folder_that_is_swapped_whole_is_an_upgrade(watching):
    supervisor = watching.start()
    program = supervisor.run(param=1)
    program.task(ops.OP_BUMP)
    staged = shutil.copytree(program.folder, supervisor.catalog / "test.dpkg-new")
    (staged / "program.toml").write_text(program.manifest.read_text().replace("= 1", "= 2"))
    program.folder.rename(supervisor.catalog / "test.dpkg-old")
    staged.rename(program.folder)
    await_param(program, 2)
    assert program.task(ops.OP_LOAD, ops.VIEW_BUMPS) == 1
    await_param(program.revise(param=3), 3)


def test_a_catalog_that_is_made_later_or_made_again_is_watched(watching):
    watching.catalog.rmdir()
    watching.catalog = watching.folder / "not/there/yet"
    supervisor = watching.start()
    for name in "first", "second":
        supervisor.add(name, autostart=True).adm("wait")
        shutil.rmtree(watching.folder / "not")
        wait_until(lambda: not supervisor.status(), "the unload")


def test_every_link_and_folder_on_the_way_to_a_program_is_watched(watching):
    """Each program is reached in a way of its own, and all are switched at once."""
    top = watching.folder
    names = ["link", "chain", "inner", "moved", "folder"]
    for release in 1, 2:
        for name in names:
            watching.add(name, folder=top / f"{name}-{release}/programs/{name}", param=release,
                         autostart=True)

    def point(link, target):
        (top / "new").symlink_to(target)
        (top / "new").rename(top / link)

    (top / "links").mkdir()
    switches = {"link": "link-{}", "links/last": "../chain-{}", "links/up": f"{top}/inner-{{}}",
                "links/folder": "../folder-{}"}
    for link, target in switches.items():
        point(link, target.format(1))
    point("chain", "links/middle")
    point("links/middle", "last")
    point("inner", "links/up/programs")
    point("catalog/folder", "../links/folder/programs/folder")
    (top / "moved-1").rename(top / "moved")
    catalogs = "link/programs", top / "chain/programs/", top / "inner", top / "moved/programs"
    watching.start(*(word for catalog in catalogs for word in ("--catalog", catalog)))
    programs = [Program(watching, name, top) for name in names]
    for program in programs:
        program.adm("wait")
        assert program.task(ops.OP_FACT, ops.FACT_PARAM) == 1

    for link, target in switches.items():
        point(link, target.format(2))
    (top / "moved").rename(top / "moved-1")
    (top / "moved-2").rename(top / "moved")
    for program in programs:
        await_param(program, 2)


def test_a_linked_executable_is_watched(watching):
    program = watching.add(autostart=True)
    built = program.executable.rename(watching.folder / "built")
    program.executable.symlink_to(built)
    watching.start().adm("wait", "test")
    shutil.copy(built, watching.folder / "next")
    with open(watching.folder / "next", "ab") as file:
        file.write(b"new")
    (watching.folder / "next").rename(built)
    wait_until(lambda: program.status()["previous_image"], "the upgrade")


def test_removing_an_override_brings_back_what_it_hid(watching):
    second = watching.folder / "second"
    watching.add(param=2)
    watching.catalog.rename(second)
    program = watching.add(param=1)
    watching.start("--catalog", second)
    program.start()
    shutil.rmtree(program.folder)
    await_param(program, 2)
