"""The ids of replicas and of their workers."""

import os
import re
import socket

_SEPARATOR = "_w"


def new_replica_id(service: str) -> str:
    host = re.sub(r"[^a-z0-9-]", "-", socket.gethostname().lower())[-24:]
    return f"{service}-{host}-{os.urandom(3).hex()}"


def worker_id(replica: str, number: int) -> str:
    return f"{replica}{_SEPARATOR}{number}"


def replica_of(worker: str) -> str:
    """A process with no supervisor is its own replica."""
    return worker.partition(_SEPARATOR)[0]
