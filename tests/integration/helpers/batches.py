"""The inputs and results of meshadm map, on one machine or over NATS."""

import base64
import json
import select

import ops
from polling import PATIENCE_SECONDS, wait_until

OBEY = ("--arg", ops.REQ_OBEY)
RESULTS = ("--results", "results")
RESUME = (*RESULTS, "--resume")
JOBS = {"policy": "job", "job_base": ops.VIEW_JOB_BASE, "job_out": f"{ops.VIEW_JOB_OUT}:8",
        "job_payload": f"{ops.VIEW_JOB_PAYLOAD}:8"}


def parse(text):
    """In the order of the inputs, none of which may have two lines."""
    assert text.isascii()
    rows = sorted(map(json.loads, text.splitlines()), key=lambda row: row["index"])
    assert len({row["index"] for row in rows}) == len(rows)
    return rows


def member(row, key):
    exact = row.get(f"{key}_base64")
    return row[key].encode() if exact is None else base64.b64decode(exact)


def statuses(rows):
    return [row["status"] for row in rows]


def lines(*inputs):
    return "".join(f"{text}\n" for text in inputs).encode()


def recorded(program):
    return parse((program.supervisor.folder / "results").read_bytes())


def tasks_run(program):
    return program.slot.view[ops.VIEW_TASKS]


def next_row(process):
    assert select.select([process.stdout], [], [], PATIENCE_SECONDS)[0]
    return json.loads(process.stdout.readline())


def wait_for_lines(program, count):
    path = program.supervisor.folder / "results"
    wait_until(lambda: path.exists() and path.read_bytes().count(b"\n") >= count, "the results")
