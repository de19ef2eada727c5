"""What a sandboxed worker cannot do by writing to its shared memory and its descriptors."""

import signal
import time

import pytest

import ops
import views
from polling import PATIENCE_SECONDS, wait_until
from processes import needs_root
from sandboxes import needs_landlock
from submitter import Submitter
from supervisor import WINDOW
from test_permissions import as_nobody

pytestmark = needs_landlock

# The ops of tests/workers/traitor.c.
(COUNT, NAP, CRASH, FAIL, SEARCH, FORGE_STATUS, FORGE_STAGE, FORGE_GATE, SPOIL_PAGES, ASK_TO_STOP,
 PUT_BACK_AND_CRASH, PLANT_AND_CRASH, HIDE_HANG, ANSWER_AND_SLEEP, ANSWER_AND_SPIN,
 BREAK_DESCRIPTORS, STEAL_WAKES, SCRIBBLE, STEAL_SLEEPER, DISOWN_TICKET) = range(16, 36)

DAMAGED = "something wrote over the call's task page"
SECRET = 0x5EC2E7ED
PT_STATE, PT_NAME, PT_VIEW_OFF = 0, 8, 0x18


def run(supervisor, name="boxed", **keys):
    defaults = {"sandbox": True, "request_bytes": 0x10000, "counters": ["counted"],
                "backoff_ms": 1, "backoff_max_ms": 1}
    return supervisor.run(name, "traitor", **(defaults | keys))


def is_in_shared_mailbox(supervisor, word):
    with open(supervisor.mailbox_path, "rb") as file:
        return word.to_bytes(4, "little") in file.read()


def test_a_sandboxed_program_and_its_neighbours_see_nothing_of_each_other(supervisor):
    neighbour, boxed = run(supervisor, "neighbour", sandbox=None), run(supervisor)
    neighbour.task(COUNT, SECRET)
    boxed.task(COUNT, SECRET + 1)
    assert (neighbour.task(SEARCH, SECRET), neighbour.task(SEARCH, SECRET + 1)) == (1, 0)
    assert (boxed.task(SEARCH, SECRET), boxed.task(SEARCH, SECRET + 1)) == (0, 1)
    assert boxed.task(SEARCH, int.from_bytes(b"neig", "little")) == 0
    assert [boxed.slot.entry[off] for off in (PT_STATE, PT_NAME, PT_VIEW_OFF)] == [0, 0, 0]

    boxed.adm("unload")
    heir = run(supervisor, "heir", sandbox=None)
    assert heir.task(COUNT, 1) == 1 and heir.slot.entry[PT_STATE] != 0


def test_it_cannot_ask_for_a_run_or_a_stop_of_its_own(supervisor):
    boxed = run(supervisor)
    boxed.task(ASK_TO_STOP)
    supervisor.wait_ticks(2)
    assert boxed.status()["state"] == "running"


@pytest.mark.parametrize("keys", [{}, {"preload": True, "nodes": 2},
                                  {"request_bytes": None, "request": WINDOW}], ids=str)
def test_upgrades_that_turn_the_key_on_and_off_keep_the_view_and_counters(supervisor, keys):
    program = run(supervisor, sandbox=None, **keys)
    program.task(COUNT, SECRET)
    for number, sandboxed in enumerate((True, False, True), 1):
        if sandboxed:
            program.revise(sandbox=True).adm("upgrade")
        else:
            program.adm("rollback")
        assert program.task(COUNT, 1) == SECRET + number
        assert program.call(b"hello") == b"hello"
        assert program.status()["counters"] == {"counted": number + 1}
        assert is_in_shared_mailbox(supervisor, SECRET + number) != sandboxed
    program.revise(request_bytes=None, request=None, scratch_bytes=4096).adm("upgrade")
    assert program.task(COUNT, 0) == SECRET + 3


@pytest.mark.parametrize("view_abi", [None, 2])
@pytest.mark.parametrize("sandboxed", [False, True])
def test_an_upgrade_that_fails_moves_the_view_back(supervisor, sandboxed, view_abi):
    program = run(supervisor, sandbox=sandboxed)
    program.task(COUNT, SECRET)
    supervisor.add("boxed", script="echo ready 1 >&3; read run; exit 1", sandbox=not sandboxed,
                   view_abi=view_abi)
    assert program.adm("upgrade", code=None).returncode != 0
    assert program.task(COUNT, 1) == SECRET + 1
    assert is_in_shared_mailbox(supervisor, SECRET + 1) != sandboxed


def test_checkpoints_reports_and_traces_come_from_its_own_mailbox(supervisor):
    boxed, saved = run(supervisor, persist=True), supervisor.folder / "saved"
    boxed.task(COUNT, SECRET)
    boxed.adm("save", saved)
    boxed.task(COUNT, 5)
    boxed.adm("restore", saved)
    assert boxed.task(COUNT, 0) == SECRET
    assert len(boxed.adm("trace", "--json").stdout) > 100

    crashed = boxed.client.call(b"poison", CRASH)
    assert (crashed.status, crashed.signal) == ("crashed", signal.SIGABRT)
    assert f"(crash {crashed.crash_id})" in crashed.message
    assert "SIGABRT" in supervisor.adm("replay", crashed.crash_id, code=5).stderr
    supervisor.stop()
    views.await_save(boxed, 0, SECRET)


def test_a_worker_cannot_give_the_supervisors_verdicts(supervisor):
    boxed = run(supervisor)
    lies = [(FORGE_STATUS, status) for status in (0, 2, 3, 4, 5, 6, 10, 99)]
    for op, arg in lies + [(FORGE_STAGE, ord(stage)) for stage in "\0AXL"]:
        reply = boxed.new_client().task(op, arg)
        assert (reply.status, reply.message) == ("interrupted", DAMAGED), (op, arg)
        assert reply.started and reply.signal == reply.crash_id == 0

    reply = boxed.new_client().task(FORGE_STATUS, 1)
    assert (reply.status, reply.started, reply.signal, reply.crash_id) == ("failed", True, 0, 0)
    assert reply.message == "\\x1b" * 127
    for gate in range(2, 7):
        boxed.task(FORGE_GATE, gate)
        assert boxed.call(b"open") == b"open"
    boxed.adm("stop")
    assert boxed.client.task(COUNT).status == "not_running"


@pytest.mark.parametrize("keys", [{}, {"request_bytes": None, "request": WINDOW}], ids=str)
def test_a_failures_message_cannot_steer_a_terminal(supervisor, keys):
    reply = run(supervisor, **keys).client.call(b"", FAIL)
    assert (reply.status, reply.message) == ("failed", "\\x1b[2J\\x0ared")


@pytest.mark.parametrize("length", [64, 0x8000])
def test_a_reply_cannot_change_and_its_page_stays_usable(supervisor, length):
    boxed, body = run(supervisor), b"r" * length
    assert boxed.call(body) == body
    assert boxed.new_client().task(SPOIL_PAGES).status == "ok"
    assert boxed.client.call_with_last_reply().data == body


def test_an_input_that_puts_itself_back_in_the_queue_is_answered(supervisor):
    boxed = run(supervisor)
    reply = boxed.client.task(PUT_BACK_AND_CRASH)
    assert reply.status == "interrupted" and "SIGABRT" in reply.message
    assert boxed.call(b"next") == b"next"
    assert boxed.status()["crashes"] == 3


def test_a_worker_cannot_leave_a_call_for_its_successor(supervisor):
    boxed = run(supervisor)
    boxed.task(COUNT)  # on page 0
    assert boxed.new_client().task(PLANT_AND_CRASH, 0).status == "crashed"
    other = boxed.new_client()
    assert [other.task(COUNT).status for _ in range(2)] == ["ok", "ok"]
    assert boxed.status()["crashes"] == 1


def test_forged_words_do_not_put_off_a_limit(supervisor):
    assert run(supervisor, task_ms=100).client.task(HIDE_HANG).status == "crashed"
    caller = Submitter(run(supervisor, "limited"))
    caller.ask("limit_tasks", 100)
    assert caller.task(HIDE_HANG).status == "timed_out"


def test_a_relayed_call_cannot_be_hidden_under_another_nodes_name(supervisor):
    boxed = run(supervisor, request_bytes=None, request=WINDOW)
    assert boxed.client.call(b"", DISOWN_TICKET).status == "interrupted"
    assert boxed.call(b"next") == b"next"


def test_a_caller_whose_sleep_was_moved_gets_its_answer_and_can_close(supervisor):
    caller = Submitter(run(supervisor))
    fd = caller.ask("fd")
    caller.submit_task(STEAL_SLEEPER)
    assert caller.next_by_polling(fd).status == "ok"
    caller.process.stdin.close()
    assert caller.process.wait(PATIENCE_SECONDS) == 0


def test_a_pretender_is_replaced_and_a_slow_worker_is_not(supervisor):
    """All at once, since each takes seconds."""
    sleeper, relayed, claimer, spinner, slow, impatient = (
        run(supervisor, "sleeper"), run(supervisor, "relayed", request_bytes=None, request=WINDOW),
        run(supervisor, "claimer"), run(supervisor, "spinner"), run(supervisor, "slow"),
        run(supervisor, "impatient", cancel_ms=0, stop_ms=100))
    napping, left = Submitter(slow), Submitter(impatient)
    napping.submit_tasks(NAP, [8000, 1])
    for program in (sleeper, relayed):
        program.task(ANSWER_AND_SLEEP)
        program.client.begin_call(b"waiting")
    claimer.task(ANSWER_AND_SLEEP, 1)
    spinner.task(ANSWER_AND_SPIN)
    for _ in range(80):
        assert left.task(NAP, 5000, timeout_ms=100).status == "timed_out"

    for program in (sleeper, relayed):
        assert program.client.reply().data == b"waiting"
        program.wait_for_log("for 5 s it left calls waiting")
    claimer.wait_for_log("for 5 s it claimed to run a call that it did not have")
    spinner.wait_for_log("for 5 s it kept a core busy with no call in hand")
    assert claimer.call(b"next") == spinner.call(b"next") == b"next"
    assert [reply.status for reply in napping.drain().values()] == ["ok", "ok"]
    assert slow.status()["crashes"] == impatient.status()["crashes"] == 0


def test_callers_that_come_and_go_between_ticks_vouch_for_a_busy_worker(supervisor):
    program = supervisor.run(sandbox=True)
    for _ in range(8):
        supervisor.wait_ticks()
        program.adm("task", ops.OP_BURN, 400)
    assert program.status()["crashes"] == 0


@pytest.mark.parametrize("sandbox", [True, None])
def test_a_broken_shelf_does_not_outlast_its_worker(supervisor, sandbox):
    boxed = run(supervisor, sandbox=sandbox)
    for way in range(5):
        boxed.task(BREAK_DESCRIPTORS, way)
        assert boxed.client.task(CRASH).status == "crashed"
        assert boxed.call(b"next") == b"next"
    assert boxed.status()["crashes"] == 5


@needs_root
@pytest.mark.parametrize("sandbox", [True, None])
@pytest.mark.parametrize("way", range(5))
def test_a_broken_shelf_keeps_no_other_user_out(supervisor, way, sandbox):
    boxed, guest = run(supervisor, sandbox=sandbox), as_nobody(supervisor, in_group=True)
    boxed.task(BREAK_DESCRIPTORS, way)
    assert boxed.adm("call", input=b"hello", **guest).stdout == b"hello"


def test_a_worker_that_takes_its_wakes_back_does_not_block_the_supervisor(supervisor):
    boxed = run(supervisor)
    for _ in range(10):
        boxed.task(STEAL_WAKES, 20)
        assert boxed.status()["state"] == "running"


@pytest.mark.parametrize("seed", [1, 2])
def test_a_scribbler_misleads_no_caller_and_harms_no_neighbour(supervisor, seed):
    neighbours = [supervisor.run("open", request_bytes=1024), run(supervisor, "other")]
    boxed = run(supervisor, nodes=2, task_ms=200, max_failures=1_000_000)
    caller, calls, end = Submitter(boxed), 0, time.monotonic() + 1.5
    caller.ask("fd")  # so that its poller's thread is on the page too
    while time.monotonic() < end or boxed.status()["crashes"] == 0:
        calls += 1
        began = time.monotonic()
        reply = caller.task(SCRIBBLE, 1000 * seed + calls, timeout_ms=50)
        assert reply.status in ("ok", "failed", "interrupted", "crashed", "timed_out"), reply
        assert reply.status != "timed_out" or time.monotonic() - began >= 0.05
        assert reply.status != "failed" or "\x1b" not in reply.message
        assert neighbours[0].task(ops.OP_NEXT, calls) == calls + 1
        assert neighbours[1].task(COUNT, 1) == calls

    boxed.adm("stop")
    boxed.start()
    wait_until(lambda: caller.task(NAP, 1, timeout_ms=1000).status == "ok", "an answer")
    assert [neighbour.status()["crashes"] for neighbour in neighbours] == [0, 0]

    # Its own workers may die of what they read, with a sanitizer's report that is no finding.
    supervisor.stop()
    for log in supervisor.state.glob("logs/boxed.*"):
        log.unlink()
