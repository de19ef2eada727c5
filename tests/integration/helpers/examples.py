"""The programs of worker-sdk/examples, with the manifests that they come with."""

import shutil
from pathlib import Path

from supervisor import built

FOLDER = "worker-sdk/examples"
SOURCE = Path(__file__).resolve().parents[3] / FOLDER


def executable(name):
    return built(f"{FOLDER}/{name}/{name}")


def start(supervisor, name):
    program = supervisor.add(name, executable(name))
    shutil.copyfile(SOURCE / name / "program.toml", program.manifest)
    program.start().wait_for(online=2)
    return program
