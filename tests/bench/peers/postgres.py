"""A PostgreSQL for a peer. Its commits are durable, as by default."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.bench.peers import HOME
from tests.harness import free_port

ROOMY = "-c shared_buffers=256MB -c max_connections=300"


def control():
    """The path of `pg_ctl`, or None. Debian keeps it off PATH."""
    debian = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    return shutil.which("pg_ctl") or debian or shutil.which(HOME / "postgresql" / "bin" / "pg_ctl")


@contextmanager
def database():
    """The URL of an empty database on loopback."""
    with tempfile.TemporaryDirectory() as folder:
        owner, port = _owner(), free_port()
        if owner:
            shutil.chown(folder, **owner)

        def pg_ctl(*arguments):
            subprocess.run(
                [control(), "--silent", "-D", Path(folder, "data"), *arguments], check=True, cwd=folder, **owner
            )

        pg_ctl("init", "-o", "--username postgres --auth trust --encoding UTF8 --no-locale --no-sync")
        pg_ctl("start", "--log", "postgres.log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} {ROOMY}")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            pg_ctl("stop", "--mode", "immediate")


def _owner():
    """PostgreSQL refuses to run as root."""
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid} if os.geteuid() == 0 else {}
