import pytest

from tests.cluster.topologies import make_secrets


@pytest.fixture(scope="session")
def secrets(tmp_path_factory):
    return make_secrets(tmp_path_factory.mktemp("secrets"))


@pytest.fixture
def trusted(secrets, monkeypatch):
    """Every NATS client, here and in the services, trusts the servers' certificate."""
    monkeypatch.setenv("SSL_CERT_FILE", str(secrets / "nats/ca.crt"))
