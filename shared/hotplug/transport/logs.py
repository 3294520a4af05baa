"""A service's log."""

import logging

from hotplug.data.settings import Settings
from hotplug.extensions.secrets import VAULT


class _Masking(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return VAULT.mask(super().format(record))


def configure(settings: Settings, service: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Masking(f"%(asctime)s %(levelname)s {service}: %(message)s"))
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
