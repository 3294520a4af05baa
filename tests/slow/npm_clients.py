"""Runs the scripts in clients/, which use real clients from npm. One install serves all of them."""

import asyncio
import shutil
import subprocess
from functools import cache
from pathlib import Path

CLIENTS = Path(__file__).parent / "clients"


@cache
def _installed(base):
    assert shutil.which("npm"), "This test needs Node.js 18 or later, and npm."
    folder = shutil.copytree(CLIENTS, base / "npm-clients")
    subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--prefer-offline"], cwd=folder, check=True)
    return folder


async def run_script(tmp_path_factory, name, *arguments):
    """What the script prints. It fails the test by exiting with an error."""
    folder = await asyncio.to_thread(_installed, tmp_path_factory.getbasetemp())
    command = ["node", name, *arguments]
    done = await asyncio.to_thread(subprocess.run, command, cwd=folder, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
