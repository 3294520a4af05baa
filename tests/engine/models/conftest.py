from tests.plugins.providers.conftest import api, lab, server

__all__ = ["api", "lab", "server"]
