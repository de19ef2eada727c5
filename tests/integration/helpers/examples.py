"""The programs of worker-sdk/examples, with the manifests that they come with."""

import tomllib
from pathlib import Path

import sandboxes
from polling import wait_until
from supervisor import built

FOLDER = "worker-sdk/examples"
SOURCE = Path(__file__).resolve().parents[3] / FOLDER


def executable(name):
    return built(f"{FOLDER}/{name}/{name}")


def manifest(name):
    return tomllib.loads((SOURCE / name / "program.toml").read_text())


def add(supervisor, name, **changes):
    """Where there is no Landlock it runs unconfined, unless `changes` insists."""
    keys = {"view_bytes": None} | manifest(name) | ({} if sandboxes.ABI > 0 else {"sandbox": None})
    return supervisor.add(worker=executable(name), **(keys | changes))


def start(supervisor, name, **changes):
    program = add(supervisor, name, **changes).start()
    wait_until(lambda: program.status()["online"] >= program.keys.get("nodes", 1), "its nodes")
    return program
