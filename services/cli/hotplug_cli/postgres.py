"""A PostgreSQL on loopback, for `hotplug dev --postgres` and the tests."""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

from hotplug.types.errors import Unavailable, Unsupported


def programs() -> Path | None:
    """The folder of the server's programs: that of `scripts/install-postgres`, one on PATH, or Debian's newest."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    search = [cache / "hotplug" / "postgres" / "bin", os.environ.get("PATH", ""), *debian]
    found = shutil.which("postgres", path=os.pathsep.join(map(str, search)))
    return Path(found).resolve().parent if found else None


def url(port: int) -> str:
    return f"postgresql://hotplug@127.0.0.1:{port}/postgres"


def server_command(port: int, data: Path) -> list[str]:
    """Creates the database in `data`, unless it is there."""
    folder = programs()
    if folder is None:
        raise Unsupported(
            "PostgreSQL is not installed. On Debian or Ubuntu: sudo apt-get install postgresql. "
            "On macOS: brew install postgresql pgvector."
        )
    if not data.exists():
        _create(folder, data)
    options = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-c", "dynamic_shared_memory_type=mmap"]
    return [*not_as_root(), str(folder / "postgres"), "-D", str(data), *options]


def _create(folder: Path, data: Path) -> None:
    """It is made under another name, so that an interrupted start leaves no half of a database."""
    draft = data.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(0o700, parents=True)
    if os.geteuid() == 0:
        shutil.chown(draft, "nobody")
    options = ["--username", "hotplug", "--auth", "trust", "--encoding", "UTF8", "--no-locale", "--no-sync"]
    result = subprocess.run([*not_as_root(), folder / "initdb", "-D", draft, *options], capture_output=True, text=True)
    if result.returncode:
        raise Unavailable(f"PostgreSQL could not create a database in {data}. {result.stderr.strip()}")
    draft.rename(data)


def not_as_root() -> list[str]:
    """PostgreSQL refuses to run as root. So it runs as `nobody`, with the right to reach into root's folders."""
    if os.geteuid() != 0:
        return []
    nobody = pwd.getpwnam("nobody")
    user = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    access = ["--securebits=+no_setuid_fixup", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    return ["setpriv", *user, *access]
