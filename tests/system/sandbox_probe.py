"""Run in a worker's place, it prints which of these things the service's sandbox allows."""

import mmap
import os
import socket
from pathlib import Path


def write(path):
    Path(path).touch()
    os.remove(path)


def use_the_network():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()


def make_a_cgroup():
    folder = "/sys/fs/cgroup/system.slice/meshvisor.service/made-by-the-probe"
    os.mkdir(folder)
    os.rmdir(folder)


ATTEMPTS = {
    "cgroup": make_a_cgroup,
    "device": lambda: open("/dev/probe", "r+b").close(),
    "executable-memory": lambda: mmap.mmap(-1, 1, prot=mmap.PROT_WRITE | mmap.PROT_EXEC),
    "home": lambda: os.listdir("/home"),
    "network": use_the_network,
    "own-folder": lambda: write("written"),
    "tmp": lambda: write("/tmp/written"),
}


def works(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True


print("allowed:", *(name for name, attempt in ATTEMPTS.items() if works(attempt)))
