"""What each release stored, and what its clients sent, still works with today's programs."""

import json
import shutil
import struct
import subprocess

import pytest

import ops
import pipes
import samples
import wire
from recorder import summary
from samples import Site
from supervisor import Program

CRASH = 18


@pytest.fixture(scope="module", params=sorted(path.name for path in samples.FOLDER.iterdir()))
def sample(request):
    return samples.FOLDER / request.param


@pytest.fixture(scope="module")
def expected(sample):
    return json.loads((sample / "expected.json").read_text())


@pytest.fixture
def site(sample):
    with Site() as site:
        shutil.copytree(sample, site.folder, dirs_exist_ok=True)
        subprocess.run(["chmod", "-R", "u+w", site.folder], check=True)
        site.start("--rank", "1/2")
        assert "cannot use a stored image" not in site.stderr
        yield site


def program(site, name):
    return Program(site, name, site.catalog / name)


def covers(now, then):
    """Objects may have gained keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        return all(key in now and covers(now[key], then[key]) for key in then)
    if isinstance(then, list) and isinstance(now, list):
        return len(now) == len(then) and all(map(covers, now, then))
    return now == then


def require_keepers_view(keeper):
    assert keeper.task(ops.OP_LOAD, ops.VIEW_OWNED) == samples.WORD
    assert keeper.task(ops.OP_LOAD, ops.VIEW_INITS) == 1
    assert pipes.drain(keeper) == [samples.RECORD]


def test_the_state_file_and_its_images(site, expected):
    assert covers(list(site.status().values()), expected["programs"])
    keeper = program(site, "keeper")
    previous = keeper.wait_for(online=3)["previous_image"]
    assert keeper.task(ops.OP_FACT, ops.FACT_PARAM) == 2
    keeper.adm("rollback")
    assert (keeper.status()["image"], keeper.task(ops.OP_FACT, ops.FACT_PARAM)) == (previous, 0)


def test_a_persisted_view_and_a_checkpoint(site):
    keeper = program(site, "keeper")
    require_keepers_view(keeper)
    keeper.adm("reset-view")
    keeper.adm("restore", "keeper.checkpoint")
    require_keepers_view(keeper)


def test_a_place_in_a_lockstep_group(site, expected):
    member = program(site, "member")
    assert covers(member.status()["group"], {"epoch": expected["epoch"], "round": samples.ROUND})
    # A round that was published stands, so this sum is of the stored slots.
    assert member.task(ops.OP_EXCHANGE, ops.pair(samples.ROUND, 0)) == sum(samples.VALUES)


def test_crash_reports_and_their_data(site, expected):
    for crash in expected["crashes"]:
        assert covers(site.json("crashes", "--id", crash["id"]), crash)
    number = expected["crashes"][0]["id"]
    assert site.adm("crashes", "--id", number, "--input").stdout == samples.CRASHING_REQUEST
    view = site.adm("crashes", "--id", number, "--view").stdout
    assert struct.unpack_from("<I", view, ops.VIEW_OWNED) == (samples.WORD,)
    told = f"request {ops.input_hash(samples.CRASHING_REQUEST)}"
    assert told in site.adm("replay", number, code=5).stdout.decode()


def test_no_crash_id_is_used_again(site, sample, expected):
    (reserved,) = (int(path.stem) for path in sample.glob("state/crashes/*.reserved"))
    assert reserved > expected["crashes"][-1]["id"]
    assert program(site, "keeper").client.task(ops.OP_SEGV).crash_id > reserved


def test_plain_and_compressed_logs(site, sample, expected):
    assert any(sample.glob("state/logs/keeper.*.zst")) and any(sample.glob("state/logs/keeper.log"))
    result = site.adm("logs", "keeper", "--json")
    lines = list(map(json.loads, result.stdout.splitlines()))
    assert covers(lines[:len(expected["log"])], expected["log"]) and not result.stderr


@pytest.mark.parametrize("name", samples.BATCHES)
def test_the_results_of_a_batch(site, name):
    (args, input), results = samples.BATCHES[name], site.folder / name
    before = results.read_text().splitlines()
    site.adm("start", args[0])
    site.adm("map", *args, "--results", results, "--resume", input=input, code=1)
    assert results.read_text().splitlines() == before
    site.adm("map", *args, "--results", results, "--retry-failed", input=input, code=1)
    *kept, retried = results.read_text().splitlines()
    assert kept == [line for line in before if json.loads(line)["status"] == "ok"]
    assert json.loads(retried)["status"] != "ok" and len(kept) == len(before) - 1


def repeat(connection, exchange):
    frame = bytes.fromhex(exchange.pop("request"))
    connection.socket.sendall(frame)
    reply = connection.receive()
    request = wire.decode(frame[8:8 + struct.unpack_from("<I", frame)[0]])
    now = summary(request, reply.fields, reply.data)
    assert set(now.pop("fields")) >= set(exchange.pop("fields")), (exchange, reply.message)
    assert now == exchange


def test_the_requests_of_its_clients(sample):
    with Site() as site:
        site.start_for_requests()
        for exchanges in map(json.loads, (sample / "requests.jsonl").read_text().splitlines()):
            connection = site.connect()
            for exchange in exchanges:
                if exchange["command"] == CRASH:  # which follows a call that the socket never saw
                    site.adm("task", "direct", ops.OP_SEGV, 0, code=5)
                repeat(connection, exchange)
            connection.close()
