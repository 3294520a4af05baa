from tests.registry.conftest import registry, write  # noqa: F401
