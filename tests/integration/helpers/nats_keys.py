"""Throw-away certificates and NATS credentials, made with openssl."""

import base64
import binascii
import json
import os
import shutil
import subprocess

import pytest

needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="this needs openssl")

ED25519_DER = bytes.fromhex("302e020100300506032b657004220420")
PREFIXES = {"operator": 14 << 3, "account": 0, "user": 20 << 3}
SEED_PREFIX = 18 << 3


def openssl(*args):
    return subprocess.run(["openssl", *args], check=True, capture_output=True).stdout


def certificate(folder, name):
    """Signs itself, and so is its own authority. Returns its file and its key's."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    openssl("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
            "-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}", "-days", "2",
            "-out", cert, "-keyout", key)
    return cert, key


def _nkey(data):
    check = binascii.crc_hqx(data, 0).to_bytes(2, "little")
    return base64.b32encode(data + check).decode().rstrip("=")


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Key:
    def __init__(self, folder, kind, secret=None):
        secret, prefix = secret or os.urandom(32), PREFIXES[kind]
        self.kind, self.path = kind, folder / f"{kind}.der"
        self.path.write_bytes(ED25519_DER + secret)
        public = openssl("pkey", "-inform", "DER", "-in", self.path, "-pubout", "-outform", "DER")
        self.public = _nkey(bytes([prefix]) + public[-32:])
        self.seed = _nkey(bytes([SEED_PREFIX | prefix >> 5, (prefix & 31) << 3]) + secret)

    def sign(self, text):
        path = self.path.with_suffix(".txt")
        path.write_text(text)
        return openssl("pkeyutl", "-sign", "-rawin", "-keyform", "DER", "-inkey", self.path,
                       "-in", path)

    def vouch_for(self, other, **claims):
        """Returns a JWT."""
        parts = ({"typ": "JWT", "alg": "ed25519-nkey"},
                 {"iat": 1, "iss": self.public, "sub": other.public, "name": other.kind,
                  "nats": {"type": other.kind, "version": 2, **claims}})
        text = ".".join(_base64(json.dumps(part).encode()) for part in parts)
        return f"{text}.{_base64(self.sign(text))}"


def credentials(folder, user=None):
    """Returns a server's configuration, and the credentials file of its one user."""
    operator, account = Key(folder, "operator"), Key(folder, "account")
    user = user or Key(folder, "user")
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    path = folder / "user.creds"
    path.write_text(f"-----BEGIN NATS USER JWT-----\n{account.vouch_for(user, **unlimited)}\n"
                    "------END NATS USER JWT------\n\n"
                    f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n"
                    "------END USER NKEY SEED------\n")
    account_jwt = operator.vouch_for(account, limits=unlimited | {"conn": -1})
    return (f'operator: "{operator.vouch_for(operator)}"\nresolver: MEMORY\n'
            f'resolver_preload: {{ {account.public}: "{account_jwt}" }}\n'), path
