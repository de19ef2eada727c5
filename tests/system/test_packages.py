"""The packages of `./bootstrap deb` under a real systemd, from their installation to their purge.

The tests share one container, so the purge comes last.
"""

import contextlib
import json
import re
import shutil
import subprocess

import pytest

import readme
from container import SOURCE, booted
from nats_path import SERVER
from polling import wait_until
from sandboxes import needs_landlock

PACKAGES = ["meshvisor", "libmesh-client0", "libmesh-worker0", "libmeshvisor-dev",
            "python3-meshvisor", "meshvisor-nats"]
CATALOG = "/usr/local/lib/meshvisor/programs"
DEBS = "/home/member/build/deb"
SOCKET = "/run/meshvisor/control"
OVERRIDE = "/etc/systemd/system/meshvisor.service.d/override.conf"


def find_deb(package):
    found = list(SOURCE.glob(f"build/deb/{package}_*.deb"))
    assert len(found) == 1, f"./bootstrap deb should have left one {package} in build/deb"
    return found[0]


def dependencies(deb):
    """The first of each choice. The tree gets no others, so one that is not declared shows."""
    field = subprocess.check_output(["dpkg-deb", "--field", deb, "Depends"], text=True)
    return set(re.findall(r"(?:^|, )([a-z0-9.+-]+)", field)) - set(PACKAGES)


def drop_in(system, name, catalog=CATALOG):
    system.run(f"cp -r /home/member/{name} {catalog}")
    system.run(f"meshadm wait {name}")


def follow_the_readme(container):
    """It installs the packages, makes this user a member, and leaves `hello` running."""
    container.run("useradd --create-home member")
    container.write("/etc/sudoers.d/member", "member ALL=(ALL) NOPASSWD: ALL\n")
    shutil.copytree(SOURCE / "build/deb", container.tree / DEBS.lstrip("/"))
    with readme.Shell(container.as_user("member")) as shell:
        shell.run("cd")
        for command in readme.SECTIONS[readme.PACKAGES]:
            if command != "./bootstrap deb":  # which made what was just copied
                shell.run(command)


@pytest.fixture(scope="module")
def container():
    debs = [find_deb(package) for package in PACKAGES]
    needed = {"gcc", "libc6-dev", "make", "pkgconf", "sudo"}.union(*map(dependencies, debs))
    with booted(sorted(needed)) as container:
        follow_the_readme(container)
        container.run("useradd stranger")
        yield container


@pytest.fixture
def system(container):
    # Together the tests restart the service more often than systemd allows.
    container.run("systemctl reset-failed meshvisor")
    yield container
    print(container.output("journalctl --unit 'meshvisor*' -n 40"))  # shown after a failure


def unit(system, name):
    return system.output(f"systemctl show --value --property {name} meshvisor")


def worker_pid(system, name="hello"):
    return json.loads(system.output(f"meshadm status {name} --json"))["programs"][0]["pids"][0]


def require_an_answer(system, name="hello"):
    said = system.output(f"meshadm wait {name}; meshadm call {name}", user="member", input="you")
    assert said == "hello, you"


def restart(system):
    system.run("systemctl daemon-reload; systemctl restart meshvisor")
    require_an_answer(system)


@contextlib.contextmanager
def overridden(system, text):
    system.write(OVERRIDE, text)
    try:
        restart(system)
        yield
    finally:
        system.run(f"rm {OVERRIDE}")
        restart(system)


def test_the_service_is_enabled_and_runs_as_its_own_user(system):
    assert (unit(system, "UnitFileState"), unit(system, "SubState")) == ("enabled", "running")
    for pid in unit(system, "MainPID"), worker_pid(system):
        assert system.output(f"stat -c %U /proc/{pid}") == "_meshvisor"
    assert system.output(f"stat -c '%U %G %a' {SOCKET}") == "_meshvisor meshvisor 660"
    system.run("test -d /var/lib/meshvisor/images; test -e /var/log/meshvisor/hello.log")


def test_systemd_finds_no_fault_with_the_unit(system):
    verdict = system.run("systemd-analyze verify --man=no meshvisor.service meshvisor-nats.service")
    assert verdict.stdout + verdict.stderr == ""


def test_the_packages_have_the_version_of_what_is_in_them(system):
    version = system.output("meshadm --version").split()[1]
    assert find_deb("meshvisor").name.split("_")[1] == version


def test_a_member_of_the_group_may_call_but_not_manage(system):
    require_an_answer(system)
    system.run("meshadm stop hello", user="member", code=4)
    for folder in "/var/lib/meshvisor", "/var/log/meshvisor":
        assert "Permission denied" in system.run(f"ls {folder}", user="member", code=2).stderr


def test_a_member_calls_from_python(system):
    script = "import meshvisor; print(meshvisor.Client('hello').call(b'snake'))"
    assert system.output("python3", user="member", input=script) == "b'hello, snake'"


def test_a_stranger_has_a_pool_that_needs_no_service(system):
    code = "import meshvisor; print(meshvisor.Executor().submit(lambda: 6 * 7).result())"
    assert system.output(f"python3 -c '{code}'", user="stranger") == "42"


@pytest.mark.parametrize("flags", ["--libs", "--libs --static"])
def test_a_member_builds_the_manuals_caller(system, flags):
    examples = (SOURCE / "man/mesh-client.3").read_text().partition(".Sh EXAMPLES")[2]
    source = re.search(r"^\.Bd.*?\n(.*?)^\.Ed", examples, re.M | re.S)[1].replace("\\e", "\\")
    linkage = "-Wl,-Bstatic" if "--static" in flags else ""
    system.run(f"cd; cc -o caller -xc - {linkage} $(pkg-config --cflags {flags} mesh-client) "
               "-Wl,-Bdynamic", user="member", input=source)
    assert system.output("~/caller you", user="member") == "hello, you"


def test_a_stranger_is_told_of_the_socket_and_the_group(system):
    refusal = system.run("meshadm call hello", user="stranger", code=4).stderr
    assert SOCKET in refusal and "usermod -aG meshvisor " in refusal


def test_the_second_catalog_serves_a_worker_on_the_shared_library(system):
    system.run("cd; meshadm new shared; cd shared; make; "
               "cc -o */shared worker.c $(pkg-config --cflags --libs mesh-worker)", user="member")
    drop_in(system, "shared", "/usr/lib/meshvisor/programs")
    require_an_answer(system, "shared")
    system.run("meshadm unload shared; rm -r /usr/lib/meshvisor/programs/shared")


def test_the_bridge_rests_until_it_is_configured_and_then_serves_a_call(system):
    show = "systemctl show --value --property ActiveState --property NRestarts meshvisor-nats"
    assert set(system.output(show).split()) == {"inactive", "0"}
    if not SERVER:
        pytest.skip("this needs nats-server (tools/packages test)")
    shutil.copy(SERVER, system.tree / "root")
    system.run("systemd-run --unit hub /root/nats-server --addr 127.0.0.1 --port 14222 "
               "--auth sesame")
    system.write("/etc/hub-token", "sesame\n")
    options = "--nats nats://127.0.0.1:14222 --nats-token-file /etc/hub-token"
    system.run("cat >>/etc/default/meshvisor-nats; systemctl restart meshvisor-nats",
               input=f'OPTIONS="{options} --export hello"\n')
    call = f"meshadm call hello {options}"
    journal = "journalctl --unit meshvisor-nats"
    wait_until(lambda: system.run(call, code=None).returncode == 0, "an answer over NATS")
    assert system.output(call, user="stranger", input="you") == "hello, you"
    wait_until(lambda: "taking calls" in system.output(journal), "the journal")
    assert "administrator" not in system.output(journal)
    system.run("systemctl stop hub")  # the bridge stays, for the purge to stop


def test_a_reload_disturbs_nothing(system):
    before = unit(system, "MainPID"), worker_pid(system)
    system.run("systemctl reload meshvisor")
    wait_until(lambda: "catalogs on SIGHUP" in system.output("meshadm logs"), "a rescan")
    require_an_answer(system)
    assert (unit(system, "MainPID"), worker_pid(system)) == before


def allowed_to_the_probe(system):
    system.run("meshadm wait probe")
    line = rf"\[{worker_pid(system, 'probe')}\]: allowed: (.*)"
    found = wait_until(lambda: re.search(line, system.output("meshadm logs probe")), "its line")
    return set(found[1].split())


def test_the_sandbox_leaves_what_workers_need_and_opens_as_the_manual_says(system):
    usual = {"cgroup", "device", "executable-memory", "network", "tmp"}
    system.write("/home/member/probe.py", (SOURCE / "tests/system/sandbox_probe.py").read_text())
    system.run("""cd; meshadm new probe; cd probe; make; cp ../probe.py .
                  # It is the unit's sandbox that is on trial, in each process.
                  sed -i '/^sandbox/d; /^preload/d' program.toml
                  executable=$(echo */probe); mv "$executable" worker
                  printf '#!/bin/sh\\npython3 probe.py; exec ./worker' >"$executable"
                  chmod +x "$executable" """, user="member")
    system.run("mknod -m 666 /dev/probe c 1 5; groupadd --force render")  # for want of udev
    drop_in(system, "probe")
    # From here on it is the sandbox, and not the folder's owner, that keeps the worker out.
    system.run(f"chown _meshvisor {CATALOG}/probe; meshadm restart probe")
    assert allowed_to_the_probe(system) == usual
    # What the probe cannot see: any list of devices lets /dev/zero through.
    assert (unit(system, "DevicePolicy"), unit(system, "DeviceAllow")) == ("auto", "")
    assert (system.output(f"readlink /proc/{worker_pid(system)}/ns/net")
            == system.output("readlink /proc/1/ns/net"))

    manual = (SOURCE / "man/meshvisord.8").read_text()
    example = re.search(r"^\[Service\]\n.*?(?=^\.Ed)", manual, re.M | re.S)[0]
    with overridden(system, example.replace("/indexer", "/probe")):
        assert allowed_to_the_probe(system) == usual | {"own-folder"}
    system.run(f"meshadm unload probe; rm -r {CATALOG}/probe")


@needs_landlock
def test_a_sandboxed_program_is_refused_every_attempt_under_the_unit(system):
    folder = system.tree / "root/intrusion"
    folder.mkdir()
    helpers = [f"integration/helpers/{name}.py" for name in ("attempts", "system_calls", "targets")]
    for name in "system/intrusion.py", "workers/intruder.c", *helpers:
        shutil.copy(SOURCE / "tests" / name, folder)
    print(system.output("""cd /root/intrusion
        cc -D_GNU_SOURCE -o intruder intruder.c $(pkg-config --cflags --libs mesh-worker)
        python3 -B intrusion.py intruder"""))


@needs_landlock
def test_a_manifest_alone_makes_a_service_of_a_command(system):
    system.run(f"mkdir {CATALOG}/upper")
    system.write(f"{CATALOG}/upper/program.toml",
                 'backends = ["native"]\ncommand = ["sed", "s/a/A/", "{}"]\n')
    system.run("meshadm start upper")
    assert system.output("echo abc | meshadm call upper") == "Abc"
    system.run(f"meshadm unload upper; rm -r {CATALOG}/upper")


def test_the_watchdog_restarts_a_paused_daemon(system):
    assert unit(system, "WatchdogUSec") == "30s"
    with overridden(system, "[Service]\nWatchdogSec=6\n"):
        paused, started = unit(system, "MainPID"), unit(system, "WatchdogTimestampMonotonic")
        wait_until(lambda: unit(system, "WatchdogTimestampMonotonic") != started, "a feed")
        assert unit(system, "MainPID") == paused
        worker = worker_pid(system)
        system.run(f"kill -STOP {paused}")
        wait_until(lambda: unit(system, "MainPID") not in (paused, "0"), "the restart")
        require_an_answer(system)
        wait_until(lambda: system.run(f"test -e /proc/{worker}", code=None).returncode == 1,
                   "the old worker to go")
        wait_until(lambda: "Watchdog timeout" in system.output("journalctl --unit meshvisor"),
                   "the journal to give the reason")


def test_the_program_runs_again_after_an_upgrade_of_the_package(system):
    before = unit(system, "MainPID")
    upgrade = system.run(f"""cd; dpkg-deb --raw-extract {DEBS}/meshvisor_*.deb newer
                  sed -i '/^Version:/ s/$/+1/' newer/DEBIAN/control
                  dpkg-deb -Znone --build newer newer.deb; dpkg --install newer.deb""")
    assert system.output("dpkg-query --show meshvisor").endswith("+1")
    assert unit(system, "MainPID") not in (before, "0")
    assert "Rebuild" not in upgrade.stdout
    require_an_answer(system)


def test_an_upgrade_from_the_first_release_says_what_to_rebuild(system):
    postinst = "DPKG_MAINTSCRIPT_PACKAGE=meshvisor /var/lib/dpkg/info/meshvisor.postinst"
    assert "make -B" in system.output(f"{postinst} configure 0.1.0")
    require_an_answer(system)


def test_a_purge_leaves_nothing_but_the_operators_program(system):
    def running():
        return "_meshvisor" in system.output("stat -c %U /proc/[0-9]*", code=None).split()

    assert running()
    # The README's command also installs the packages of debug symbols.
    installed = [deb.name.partition("_")[0] for deb in SOURCE.glob("build/deb/*.deb")]
    system.run(f"dpkg --purge {' '.join(installed)}")
    assert not running()
    assert unit(system, "LoadState") == "not-found"
    left = system.output("find /etc /run /tmp /usr /var -name '*meshvisor*' -prune -print")
    assert left.split() == ["/usr/local/lib/meshvisor"]
    system.run(f"test -e {CATALOG}/hello/program.toml")
