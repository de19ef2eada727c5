"""How meshvisor-nats and meshadm are let in: their options, credentials, TLS and the socket."""

import re
import shutil
from pathlib import Path

import pytest

import nats_keys
import ops
from nats import Network, needs_nats
from nats_keys import needs_openssl
from polling import PATIENCE_SECONDS
from processes import needs_root
from supervisor import built

pytestmark = needs_nats
NOBODY, SECRET = 65534, "s3same-0pen"


@pytest.fixture
def network():
    with Network() as network:
        yield network


@pytest.fixture
def machine(network):
    machine = network.machine().start()
    machine.run()
    return machine


def run_bridge(machine, *flags, code):
    return machine.finish(machine.spawn([built("meshvisor-nats"), *flags]), code)


def require_let_in(machine, url, *flags):
    machine.start_bridge(url, "test", flags=flags).await_said("taking calls")
    assert machine.adm("task", "test", ops.OP_NEXT, 1, "--nats", url, *flags).stdout == b"2\n"
    assert SECRET not in machine.stderr


def require_kept_out(machine, url, *flags):
    refusal = machine.json("task", "test", 0, 0, "--nats", url, *flags, code=4)
    said = run_bridge(machine, "--nats", url, "--export", "test", *flags, code=1).stderr
    assert refusal["status"] == "denied" and "cannot sign in" in said
    assert SECRET not in refusal["error"] + said


def secret_file(machine, text, name="secret"):
    (machine.folder / name).write_text(f"{text}\n")
    return machine.folder / name


def test_the_manual_has_every_option(unstarted):
    manual = (Path(__file__).parents[3] / "man/meshvisor-nats.8").read_text()
    usage = run_bridge(unstarted, "--help", code=0).stdout.decode()
    options = set(re.findall(r"-(-[a-z-]+)", usage))
    assert len(options) > 10 and options <= set(manual.split())
    assert (run_bridge(unstarted, "--version", code=0).stdout.split()[1]
            == unstarted.adm("--version").stdout.split()[1])


def test_mistakes_are_named_and_secrets_are_not(network, unstarted):
    url = network.server.start().url
    empty = secret_file(unstarted, "")
    for flags, code, words in (
            (["--nats", url.replace("//", f"//me:{SECRET}@")], 2, "may not hold a password"),
            (["--nats", f"{url} x"], 2, "takes a URL"),
            (["--nats-prefix", "a"], 2, "--nats URL is needed"),
            (["--nats", url, "--nats-prefix", "a.>"], 2, "--nats-prefix takes"),
            (["--nats", url, "--nats-user", "me"], 2, "go together"),
            (["--nats", url, "--nats-cert", empty], 2, "go together"),
            (["--nats", url, "--nats-creds", empty, "--nats-token-file", empty], 2, "only one"),
            (["--nats", url, "--nats-token", SECRET], 1, "cannot find the file"),
            (["--nats", url, "--nats-token-file", empty], 1, "is empty"),
            (["--nats", url, "--nats-creds", empty], 1, "not a NATS credentials file"),
            (["--nats", url, "--nats-ca", empty], 1, str(empty))):
        for said in (unstarted.adm("call", "test", *flags, code=code).stderr,
                     run_bridge(unstarted, "--export", "test", *flags, code=code).stderr):
            assert words in said and SECRET not in said
    for flags in ([], ["--export", "a.*"], ["--export", "a" * 16], ["stray", "--export", "test"],
                  ["--export", "test", f"nats://me:{SECRET}@hub"]):
        assert SECRET not in run_bridge(unstarted, "--nats", url, *flags, code=2).stderr


@pytest.mark.parametrize("server_flags, flags", [
    (["--auth"], ["--nats-token-file"]),
    (["--user", "me", "--pass"], ["--nats-user", "me", "--nats-password-file"])])
def test_a_token_or_a_password(network, machine, server_flags, flags):
    url = network.server.start(*server_flags, SECRET).url
    require_kept_out(machine, url)
    require_kept_out(machine, url, *flags, secret_file(machine, f"{SECRET}-not"))
    require_let_in(machine, url, *flags, secret_file(machine, f"\ufeff{SECRET}\r"))
    network.server.kill()
    network.server.start(*server_flags, "changed")
    assert machine.bridge.wait(PATIENCE_SECONDS) == 1
    assert "uthorization" in machine.stderr


@needs_openssl
def test_a_credentials_file(network, machine):
    _, strangers = nats_keys.credentials(machine.folder)
    config, ours = nats_keys.credentials(network.server.folder)
    url = network.server.start_with(config, "--jetstream=false").url
    require_kept_out(machine, url, "--nats-creds", strangers)
    require_let_in(machine, url, "--nats-creds", ours)
    network.server.kill()
    network.server.start()  # which asks for no signature
    machine.adm("call", "other", "--nats", url, "--nats-creds", ours, code=3)


@needs_openssl
def test_a_signature_that_starts_with_a_zero_is_no_refusal(network, machine):
    user, nonce = nats_keys.Key(machine.folder, "user", bytes(32)), b"nonce43"
    assert user.sign(nonce.decode())[0] == 0
    config, creds = nats_keys.credentials(machine.folder, user)
    network.server.start_with(config, "--jetstream=false")
    relay, flags = network.relay(), ["--nats-creds", creds]
    relay.nonces += [nonce] * 2
    machine.adm("call", "test", "--nats", relay.url, *flags, code=3)
    relay.nonces += [nonce] * 2
    machine.start_bridge(relay.url, "test", flags=flags).await_said("taking calls")
    relay.nonces += [nonce] * 4
    relay.hang_up()
    machine.await_said("connected to the NATS", 2)
    assert not relay.nonces and "uthorization" not in machine.stderr


@needs_openssl
def test_tls_checks_both_ends(network, machine):
    cert, key = nats_keys.certificate(machine.folder, "localhost")
    our_cert, our_key = nats_keys.certificate(machine.folder, "client")
    server = network.server.start("--tlsverify", "--tlscert", cert, "--tlskey", key,
                                  "--tlscacert", our_cert)
    url, shown = f"tls://localhost:{server.port}", ["--nats-cert", our_cert, "--nats-key", our_key]
    require_kept_out(machine, url, "--nats-ca", our_cert, *shown)
    require_kept_out(machine, f"tls://127.0.0.1:{server.port}", "--nats-ca", cert, *shown)
    machine.adm("task", "test", 0, 0, "--nats", url, "--nats-ca", cert, code=4)
    require_let_in(machine, url, "--nats-ca", cert, *shown)


def test_tls_never_falls_back_to_plain_text(network, machine):
    require_kept_out(machine, network.server.start().url.replace("nats:", "tls:"))


@needs_openssl
def test_a_server_whose_tls_is_optional_is_named_as_the_cause(network, unstarted):
    cert, key = nats_keys.certificate(unstarted.folder, "localhost")
    server = network.server.start_with(
        f'tls {{ cert_file: "{cert}", key_file: "{key}" }}\nallow_non_tls: true')
    flags = "--nats", f"tls://localhost:{server.port}", "--nats-ca", cert
    for said in (unstarted.adm("call", "test", *flags, code=4).stderr,
                 run_bridge(unstarted, "--export", "test", *flags, code=1).stderr):
        assert "does not require TLS" in said and "allow_non_tls" in said


def test_a_subject_that_the_server_forbids_is_denied(network, unstarted):
    url = network.server.start_with(
        'authorization { users = [{user: me, password: pw, permissions: {publish: other}}] }').url
    told = unstarted.json("call", "test", "--nats", url, "--nats-user", "me",
                          "--nats-password-file", secret_file(unstarted, "pw"), code=4)
    assert told["status"] == "denied" and "meshvisor.call.test" in told["error"]


@needs_root
@pytest.mark.parametrize("in_group, words", [(False, "ermission"), (True, "need an administrator")])
def test_it_says_what_the_supervisor_denies_it(network, machine, in_group, words):
    machine.folder.chmod(0o755)
    machine.start_bridge(network.server.start().url, "test", user=NOBODY, group=NOBODY,
                         extra_groups=[machine.socket.stat().st_gid] if in_group else [],
                         executable=shutil.copy(built("meshvisor-nats"), machine.folder))
    machine.await_said(words)
    if in_group:
        machine.await_said("taking calls")
        machine.adm("task", "test", 0, 0, "--nats", network.server.url)
