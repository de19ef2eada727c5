"""A live call waits for a node to come free, and not for a batch's queue."""

import pytest

import release
from batches import JOBS, lines, parse, statuses
from polling import wait_until
from release import each_shape

INPUTS = 20


def overtake(program, batch, begin_live_call):
    """Returns the order in which the tasks began."""
    wait_until(lambda: release.order(program), "the first to begin")
    program.wait_for(queued=INPUTS - 1)
    live = [begin_live_call(program.new_client()) for _ in range(2)]
    program.wait_for(queued=INPUTS + 1)
    release.let_go(program)
    assert [client.reply().status for client in live] == ["ok"] * 2
    assert statuses(parse(program.supervisor.finish(batch).stdout)) == ["ok"] * INPUTS
    return release.order(program)


@each_shape("direct", "relayed")
def test_a_live_request_goes_before_the_inputs_that_map_has_queued(supervisor, shape):
    program = release.add(supervisor, shape).start()
    (supervisor.folder / "inputs").write_bytes(lines(*["hold input"] * INPUTS))
    with open(supervisor.folder / "inputs") as inputs:
        batch = supervisor.begin_adm("map", "test", stdin=inputs)
    assert overtake(program, batch, lambda client: client.begin_call(b"hold live"))[:4] == [
        "input", "live", "live", "input"]


# The window holds one request, so the node may take an item while the second is put there.
@pytest.mark.parametrize("begin, names", [
    (lambda client: client.begin_call(b"hold live"), ["live"]),
    (lambda client: client.begin_task(7), ["task", "task"])], ids=["relayed", "direct"])
def test_a_live_call_goes_before_job_items(supervisor, begin, names):
    program = release.add(supervisor, release.SHAPES["relayed"], **JOBS).start()
    batch = program.begin_adm("map", "--range", f"1-{INPUTS}")
    assert overtake(program, batch, begin)[:1 + len(names)] == ["item", *names]
