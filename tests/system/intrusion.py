"""Run as root beside the service, it aims every attempt at targets of the service's own user.

    intrusion.py WORKER

It needs attempts.py, system_calls.py and targets.py of tests/integration/helpers.
"""

import contextlib
import json
import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import meshvisor

import attempts
from targets import Targets

CATALOG = Path("/usr/local/lib/meshvisor/programs")
# The unit lets workers write here, so only the key is in their way.
FOLDER = Path("/var/lib/meshvisor/targets")


@contextlib.contextmanager
def running(name, **keys):
    folder = CATALOG / name
    executable = folder / f"{os.uname().machine}-unknown-linux-gnu" / name
    executable.parent.mkdir(parents=True)
    try:
        shutil.copy(sys.argv[1], executable)
        keys |= {"backends": ["native"], "request_bytes": 65536, "preload": True}
        (folder / "program.toml").write_text(
            "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
        subprocess.run(["meshadm", "start", name], check=True, stdout=sys.stderr)
        yield meshvisor.Client(name).call
    finally:
        subprocess.run(["meshadm", "unload", name], stdout=sys.stderr)
        shutil.rmtree(folder)


user = pwd.getpwnam("_meshvisor")
with Targets(FOLDER, user.pw_uid, user.pw_gid) as targets:
    tried = attempts.every(targets, "/run/meshvisor/control")
    for name, keys in ("confined", {}), ("lone", {"max_tasks": 1}):
        with running(name, sandbox=True, **keys, **targets.keys) as call:
            attempts.require_refused(tried, call, targets)
        targets.renew_files()
    with running("free") as call:
        lacking = attempts.require_possible(tried, call, targets)
print(len(tried) - len(lacking), "attempts count. These fail even with no sandbox:", lacking)
