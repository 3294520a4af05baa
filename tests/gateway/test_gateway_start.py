"""What a gateway refuses to start with."""

import socket

import pytest

from hotplug.types.errors import InvalidRequest, Unavailable
from hotplug.types.settings import Settings
from hotplug_gateway.access import Access
from hotplug_gateway.main import serve
from hotplug_gateway.settings import GatewaySettings
from tests.gateway.support import TOKENS


@pytest.mark.parametrize("settings", [{}, {"admin_tokens": TOKENS["admin"], "open": True}])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_a_gateway_that_needs_no_token_takes_no_address_but_loopback(settings, host):
    with pytest.raises(InvalidRequest, match="loopback only"):
        Access(GatewaySettings(**settings)).check_address(host)


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"read_tokens": "short"}, "HOTPLUG_GATEWAY_READ_TOKENS: a token needs 16"),
        ({"admin_tokens_file": "absent"}, "HOTPLUG_GATEWAY_ADMIN_TOKENS_FILE: cannot read"),
        ({"admin_tokens_file": "empty"}, "is empty"),
        ({"origins": "*"}, "any web page"),
        ({"max_streams": "many"}, "HOTPLUG_GATEWAY_MAX_STREAMS"),
    ],
)
def test_a_faulty_setting_is_named(settings, says, monkeypatch, tmp_path):
    (tmp_path / "empty").touch()
    monkeypatch.chdir(tmp_path)
    for name, value in settings.items():
        monkeypatch.setenv(f"HOTPLUG_GATEWAY_{name.upper()}", value)

    with pytest.raises(InvalidRequest, match=says):
        Access(GatewaySettings.load())


async def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Unavailable, match="another --port"):
        await serve(Settings(), *taken.getsockname())
