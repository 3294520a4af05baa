"""The procedures of docs/operations.md."""

import signal

import pytest

from hotplug import Client
from hotplug.types.errors import PermissionDenied
from tests.deploy.containers import Compose
from tests.harness import eventually

pytestmark = pytest.mark.timeout(400)


async def test_a_callers_password_and_the_certificate_are_replaced_without_a_restart(tmp_path):
    async with Compose(tmp_path) as compose:
        settings, originals = compose.settings("caller"), compose.volume("original-secrets")
        old = settings.model_copy(update={"nats_password_file": tmp_path / "old"})
        (originals / "hotplug-caller-password").rename(old.nats_password_file)
        (originals / "nats.crt").unlink()

        assert (await compose.containers["secrets"][0].run("sh", "/opt/secrets.sh", "/secrets")).returncode == 0
        (nats := compose.containers["nats"][0].process).popen.send_signal(signal.SIGHUP)
        await eventually(lambda: "Reloaded server configuration" in nats.log)

        async with Client(settings=settings) as client:
            assert (await (await client.invoke("demo", "Hi")).result()).startswith("Hello")
        with pytest.raises(PermissionDenied):
            await Client(settings=old).__aenter__()
