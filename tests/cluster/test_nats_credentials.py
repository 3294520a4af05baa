"""A NATS server in operator mode that also asks for client certificates, as hosted ones do."""

import json
import os
from base64 import urlsafe_b64encode

import nkeys

from hotplug import Client
from hotplug.types.settings import Settings
from tests.deploy.containers import HOTPLUG, nats_server
from tests.harness import Process, eventually, free_port

UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


def key(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def jwt(issuer, subject, kind, **claims):
    def part(data):
        return urlsafe_b64encode(data).rstrip(b"=")

    named = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    body = named | {"nats": {"type": kind, "version": 2, **claims}}
    signed = b".".join(part(json.dumps(each).encode()) for each in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return (signed + b"." + part(issuer.sign(signed))).decode()


async def test_a_service_and_a_client_connect_with_a_creds_file_and_a_certificate(secrets, tmp_path):
    operator, user = key(nkeys.PREFIX_BYTE_OPERATOR), key(nkeys.PREFIX_BYTE_USER)
    account, system = key(nkeys.PREFIX_BYTE_ACCOUNT), key(nkeys.PREFIX_BYTE_ACCOUNT)
    limits = UNLIMITED | {"conn": -1, "disk_storage": -1, "streams": -1, "consumer": -1}
    port, tls = free_port(), secrets / "nats"
    (tmp_path / "nats.conf").write_text(
        f"""
        listen: 127.0.0.1:{port}
        jetstream {{store_dir: "{tmp_path}"}}
        tls {{cert_file: "{tls}/tls.crt", key_file: "{tls}/tls.key", ca_file: "{tls}/ca.crt", verify: true}}
        operator: {jwt(operator, operator, "operator")}
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload {{
          {account.public_key.decode()}: {jwt(operator, account, "account", limits=limits)}
          {system.public_key.decode()}: {jwt(operator, system, "account")}
        }}
        """
    )
    blocks = {"NATS USER JWT": jwt(account, user, "user", **UNLIMITED), "USER NKEY SEED": user.seed.decode()}
    (creds := tmp_path / "user.creds").write_text(
        "\n".join(f"-----BEGIN {name}-----\n{text}\n------END {name}------\n" for name, text in blocks.items())
    )
    given = {"nats_url": f"tls://127.0.0.1:{port}", "nats_credentials": creds, "nats_tls_ca": tls / "ca.crt"}
    given |= {"nats_tls_cert": tls / "tls.crt", "nats_tls_key": tls / "tls.key"}
    env = {f"HOTPLUG_{name.upper()}": str(value) for name, value in given.items()}

    server = Process([nats_server(), "-c", tmp_path / "nats.conf"], tmp_path / "nats.log")
    registry = Process([*HOTPLUG, "serve", "registry"], tmp_path / "registry.log", env)
    try:
        await eventually(lambda: "started" in registry.log or not (server.alive and registry.alive))
        async with Client(settings=Settings(**given)) as client:
            assert (await client.status()).revision == 0
    finally:
        registry.kill()
        server.kill()
