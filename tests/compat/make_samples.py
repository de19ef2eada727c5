"""Has the real programs write one of each stored format, in a new folder of samples/.

`make samples` runs it. A release's samples are made once, and never changed.
"""

import json
import shutil
import signal
import sys

import ops
import pipes
import samples
from nats import Network
from polling import wait_until
from recorder import Recorder
from samples import Site

# What a restart must keep of a program's status.
LASTING = "name", "wanted", "image", "previous_image", "nodes", "view_bytes"


def add_keeper(site):
    keeper = site.add("keeper", persist=True, view_abi=7, request_bytes=64, **pipes.INBOX).start()
    keeper.revise(param=2).adm("upgrade")
    keeper.adm("scale", 3)
    keeper.task(ops.OP_STORE, ops.pair(ops.VIEW_OWNED, samples.WORD))
    assert pipes.push(keeper, samples.RECORD, keeper.status()["slot"]) == pipes.OK
    return keeper


def crash(site, keeper):
    assert keeper.client.call(samples.CRASHING_REQUEST, ops.REQ_TELL).status == "crashed"
    assert keeper.client.task(ops.OP_EXIT, 9).status == "crashed"
    site.adm("map", "jobs", "--range", f"{2**40 + ops.JOB_CRASHES}-{2**40 + ops.JOB_CRASHES}",
             code=1)


def run_rounds(network, site):
    other = network.enter_context(Site()).start("--rank", "0/2")
    group = [machine.add("member", peer="lockstep", persist=True).start()
             for machine in (site, other)]
    for machine in site, other:
        machine.start_bridge(network.server.url, "member")
    for member in group:
        wait_until(lambda: member.status()["group"]["state"] == "running", "the group to meet")
    for number in range(1, samples.ROUND + 1):
        wait_until(lambda: all([member.task(ops.OP_EXCHANGE, ops.pair(number, value)) != ops.REFUSED
                                for member, value in zip(group, samples.VALUES)]), "a round")


def fill_log(site, keeper):
    for number in range(20):
        keeper.task(ops.OP_PRINT, number)
    keeper.task(ops.OP_PRINT_BINARY)
    keeper.task(ops.OP_PRINT, 20)
    keeper.wait_for_log("line 20")
    logs = site.state / "logs"
    wait_until(lambda: any(logs.glob("keeper.*.zst")) and not any(logs.glob("*.*-*.log")),
               "the rotated logs to be compressed")


def observe(site):
    status = site.status()
    return {
        "programs": [{key: program[key] for key in LASTING} for program in status.values()],
        "epoch": status["member"]["group"]["epoch"],
        "crashes": [site.json("crashes", "--id", crash["id"])
                    for crash in site.json("crashes")["crashes"]],
        "log": list(map(json.loads, site.adm("logs", "keeper", "--json").stdout.splitlines())),
    }


def make_state(folder):
    flags = "--rank", "1/2", "--log-size", "1K"
    with Network() as network:
        network.server.start()
        site = network.enter_context(Site()).start(*flags)
        jobs = site.run("jobs", **samples.JOBS)
        keeper = add_keeper(site)
        keeper.adm("save", folder / "keeper.checkpoint")
        for name, (args, input) in samples.BATCHES.items():
            site.adm("map", *args, "--results", folder / name, input=input, code=1)
        crash(site, keeper)
        fill_log(site, keeper)
        # Only after a kill does the file of crash ids say more than the reports do.
        site.stop()
        site.start(*flags).stop(signal.SIGKILL)
        site.start(*flags)
        jobs.adm("stop")
        site.add("dismissed", autostart=True).start().adm("unload")
        run_rounds(network, site)
        (folder / "expected.json").write_text(json.dumps(observe(site), indent=1) + "\n")
        site.stop_bridge()
        site.stop()
        for part in site.catalog, site.state:
            shutil.copytree(part, folder / part.name,
                            ignore=shutil.ignore_patterns("*.lock", "_meshvisord*"))


def record_requests(folder):
    with Site() as site, Recorder(site.start_for_requests()) as recorder:
        def adm(*args, **options):
            site.adm("--socket", recorder.path, "--timeout", "1m", *args, **options)

        for command in "load", "start", "status", "restart", "reset-view", "upgrade", "trace":
            adm(command, "test")
        adm("scale", "test", 2)
        adm("task", "test", ops.OP_STORE, ops.pair(32, 9))
        adm("call", "test", "--arg", 3, input=b"a request")
        adm("input", "test", input=b"keys")
        adm("map", "test", "--range", f"{2**40}-{2**40}")
        adm("peek", "test", 32, 4)
        adm("start", "direct")
        adm("save", "direct", "checkpoint")
        adm("restore", "direct", "checkpoint")
        for name in "direct", "test":
            adm("task", name, ops.OP_SEGV, 0, code=5)
        adm("rollback", "test", code=1)
        adm("status", "absent", code=3)
        for command in "catalog", "pipes", "metrics", "crashes":
            adm(command)
        for command in "logs", "stop", "unload":
            adm(command, "test")
    (folder / "requests.jsonl").write_text("".join(json.dumps(exchanges) + "\n"
                                                   for exchanges in recorder.connections))


def main(release):
    folder = samples.FOLDER / release
    if folder.exists():
        sys.exit(f"{folder} exists; the samples of a release are never changed")
    folder.mkdir(parents=True)
    make_state(folder)
    record_requests(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
