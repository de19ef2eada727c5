"""What users other than root and the supervisor's own may do."""

import grp
import json
import shutil
import stat

import pytest

import ops
from processes import PipeReader, needs_root
from supervisor import WINDOW, built

NOBODY = 65534


def as_nobody(supervisor, in_group):
    """Options that run meshadm as another user, who may not be able to reach the build folder."""
    supervisor.folder.chmod(0o755)
    copy = shutil.copy(built("meshadm"), supervisor.folder)
    groups = [supervisor.socket.stat().st_gid] if in_group else []
    return {"executable": copy, "user": NOBODY, "group": NOBODY, "extra_groups": groups}


@pytest.fixture
def caller(supervisor):
    return as_nobody(supervisor, in_group=True)


def test_the_socket_and_state_are_private_whatever_the_umask(unstarted):
    supervisor = unstarted.start(umask=0)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (supervisor.socket, supervisor.state)]
    assert modes == [0o660, 0o700]


@needs_root
def test_a_caller_may_call_and_read_status(supervisor, caller, worker):
    program = supervisor.run(worker=worker, request=WINDOW)
    assert program.adm("task", ops.OP_NEXT, 1, **caller).stdout == b"2\n"
    assert program.adm("call", input=b"abc", **caller).stdout == b"cba"
    assert b"running" in program.adm("status", **caller).stdout
    program.adm("wait", **caller)
    supervisor.adm("pipes", **caller)
    assert json.loads(program.adm("map", input=b"abc\n", **caller).stdout)["output"] == "cba"


@needs_root
def test_a_caller_may_not_administer(supervisor, caller):
    program = supervisor.run(input=16)
    before = program.status()
    names = "load unload start stop restart reset-view upgrade rollback input logs".split()
    for command in [*([name, "test"] for name in names), ["peek", "test", 0, 4], ["logs"],
                    ["scale", "test", 2], ["save", "test", "view"], ["regroup"], ["catalog"]]:
        result = supervisor.adm(*command, code=4, **caller)
        assert "permission denied" in result.stderr and not result.stdout
    assert program.status() == before


@needs_root
def test_a_caller_learns_a_crashs_cause_but_never_its_output(supervisor, caller, worker):
    program = supervisor.run(worker=worker)
    results = [program.adm("task", ops.OP_SEGV, 0, "--json", code=5, **caller),
               program.adm("status", code=None, **caller),
               supervisor.adm("status", "--json", **caller)]
    assert json.loads(results[0].stdout)["crash_id"] == 1
    for text in (result.stdout.decode() + result.stderr for result in results):
        assert "SIGSEGV" in text and "last words" not in text
    assert "last words" in program.status()["last_crash"]["output"]


@needs_root
def test_a_user_outside_the_group_is_told_which_to_join(supervisor):
    message = supervisor.adm("status", code=4, **as_nobody(supervisor, in_group=False)).stderr
    group = grp.getgrgid(supervisor.socket.stat().st_gid).gr_name
    assert str(supervisor.socket) in message and f"join its group, {group}" in message


@needs_root
@pytest.mark.parametrize("data, state", [(".local/share", ".local/state"), ("data", "kept")])
def test_a_users_supervisor_needs_no_options(unstarted, data, state):
    home, user = unstarted.folder, {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    env = {key: value for key, value in unstarted.env.items() if key != "MESHVISOR_SOCKET"}
    # A relative path is ignored, which leaves the folders under HOME.
    env["XDG_DATA_HOME"], env["XDG_STATE_HOME"] = (
        "relative" if name.startswith(".") else str(home / name) for name in (data, state))
    unstarted.catalog = home / data / "meshvisor/programs"
    program = unstarted.add(autostart=True)
    for path in home, *home.rglob("*"):
        shutil.chown(path, NOBODY)
    daemon = unstarted.spawn([shutil.copy(built("meshvisord"), home)], env=env, **user)
    said = PipeReader(daemon.stderr)
    assert f"listening on {home}/meshvisor/control" in next(
        line for line in iter(said.line, None) if "listening" in line)

    meshadm = {"executable": shutil.copy(built("meshadm"), home), "env": env, **user}
    program.adm("wait", **meshadm)
    assert program.adm("task", ops.OP_NEXT, 1, **meshadm).stdout == b"2\n"
    daemon.terminate()
    unstarted.finish(daemon)
    assert "init ran" in (home / state / "meshvisor/logs/test.log").read_text()
