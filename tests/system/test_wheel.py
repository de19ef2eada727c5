"""The wheel, in a Debian that has only Python and cloudpickle, for a plain user."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import readme
from container import SOURCE, debian_tree, new_cgroup, nspawn, require_nspawn
from sandboxes import ABI

BUILD_SECONDS = 600


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs shell text there, in a home that has the README's virtual environment."""
    if os.geteuid() != 0 or not shutil.which("systemd-nspawn"):
        pytest.skip("a container needs root and systemd-nspawn (tools/packages system)")
    wheels = tmp_path_factory.mktemp("wheels")
    source = f"git+file://{SOURCE}" if (SOURCE / ".git").exists() else SOURCE
    # -O0 only saves time: the other tests have run optimised code.
    build = subprocess.Popen([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-index",
                              "--no-deps", "--no-cache-dir", "--wheel-dir", wheels, source],
                             env=os.environ | {"CFLAGS": "-O0"})
    with build, debian_tree(["python3-venv", "python3-cloudpickle"]) as tree:
        require_nspawn(tree)
        assert build.wait(BUILD_SECONDS) == 0
        shutil.copytree(wheels, tree / "wheels")
        (tree / "wheels").chmod(0o755)
        subprocess.run(["chroot", tree, "useradd", "--create-home", "user"], check=True)

        def run(script):
            with new_cgroup() as cgroup:
                command = nspawn(cgroup, tree, "--console=pipe", "setpriv", "--reuid=user",
                                 "--regid=user", "--init-groups", "--reset-env", "bash", "-ec",
                                 f"cd\n{script}")
                done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True,
                                      text=True, timeout=BUILD_SECONDS)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        _, install = readme.SECTIONS[readme.PYTHON]  # the first only gets Debian's packages
        run(install.replace("install .", "install --no-index /wheels/*.whl"))
        yield run


def test_the_readmes_example_runs(run):
    [example] = readme.PYTHON_EXAMPLES
    output = run(f"cat >example.py <<'END'\n{example}END\n~/venv/bin/python example.py")
    for line in example.splitlines():
        readme.require_what_it_shows(line, output.splitlines())


def test_it_needs_no_library_but_the_c_library(run):
    needed = re.findall(r"=> (\S+)", run(
        "cd venv/lib/*/site-packages/meshvisor; test -f py.typed; ldd meshadm meshvisord *.so"))
    assert {os.path.basename(path) for path in needed if "/_libs/" not in path} == {"libc.so.6"}


def test_its_meshadm_writes_and_calls_a_program(run):
    assert run("""PATH=~/venv/bin:$PATH; meshadm new --python hello >&2
                  printf you | meshadm call ./hello""") == "hello, you"


@pytest.mark.skipif(ABI < 1, reason="this kernel has no Landlock")
def test_a_sandboxed_pool_runs_from_a_virtual_environment_in_a_home(run):
    assert run("""touch secret; venv/bin/python -c 'import meshvisor
with meshvisor.Executor(sandbox=True) as pool:
    print(type(pool.submit(lambda: open("secret")).exception()).__name__)'
""") == "PermissionError\n"


@pytest.mark.skipif(ABI < 1, reason="this kernel has no Landlock")
def test_its_meshadm_runs_a_command_in_the_sandbox(run):
    assert run("echo abc | venv/bin/meshadm map --raw -- tr a-z A-Z") == "ABC"
