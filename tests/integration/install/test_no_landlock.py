"""What a new user meets on a kernel without Landlock."""

import os
import shutil
import subprocess
import tomllib

import pytest

import examples
import sandboxes
from polling import PATIENCE_SECONDS
from supervisor import built

NO_LANDLOCK = {sandboxes.ABI_VARIABLE: "0"}
DEMONSTRATED = "compress", "careless"


def test_new_leaves_the_key_out_and_says_why(unstarted):
    done = unstarted.adm("new", "hello", env=unstarted.env | NO_LANDLOCK)
    assert "lacks sandbox = true" in done.stderr and "Landlock" in done.stderr
    keys = tomllib.loads((unstarted.folder / "hello/program.toml").read_text())
    assert "sandbox" not in keys and keys["preload"]


def test_an_example_is_refused_until_its_key_is_taken_out(unstarted):
    program = examples.add(sandboxes.start(unstarted, 0), "compress", autostart=None, sandbox=True)
    assert "Landlock" in program.adm("start", code=1).stderr
    assert program.revise(sandbox=None).start().call(b"text")


def build_without_thumbnail(folder):
    """The demo spends most of its time on that example."""
    for path in "meshadm", "meshvisord", *(f"{examples.FOLDER}/{name}" for name in DEMONSTRATED):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).symlink_to(built(path))
    return folder


@pytest.mark.skipif(not shutil.which("zstd"), reason="the zstd command is not installed")
@pytest.mark.skipif(bool(os.environ.get("SANITIZERS")), reason="sanitizers would only slow it")
def test_the_demo_passes_and_says_that_it_runs_unconfined(unstarted, tmp_path):
    done = subprocess.run([examples.SOURCE / "demo", build_without_thumbnail(tmp_path)],
                          env=unstarted.env | NO_LANDLOCK, capture_output=True, text=True,
                          timeout=3 * PATIENCE_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The workers run unconfined, since" in done.stdout
