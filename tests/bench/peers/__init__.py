"""The same workload on other systems, each in processes of its own with its telemetry off.

`make peers` gives each peer that has a file in pins/ a venv of its own. LangGraph is in the project's, for the tests.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from tests.bench.common import Row, Speed

ROOT = Path(__file__).parents[3]
HOME, PINS = ROOT / ".cache" / "peers", Path(__file__).parent / "pins"
LIBRARIES = ["langgraph", "openai_agents", "hotplug"]
QUIET = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_LOGS_ENABLED": "false",
    "LANGGRAPH_METRICS_ENABLED": "false",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
    "OTEL_TARGETS": "",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def python(peer):
    """Its interpreter, or None unless it is installed as pinned."""
    pins, done = PINS / f"{peer}.txt", HOME / peer / "installed"
    if not pins.exists():
        return sys.executable
    return HOME / peer / "bin" / "python" if done.exists() and done.read_text() == pins.read_text() else None


def skipped(wanted, measured):
    """A row, if any peer is missing."""
    missing = ", ".join(peer for peer in wanted if peer not in measured)
    return [Row(f"skipped: {missing}", "not installed; run `make peers`")] if missing else []


async def in_process(peer):
    """One pass of the tool run."""
    return Speed(**await output_of(peer, "tests.bench.peers", peer))


async def output_of(venv, module, *arguments):
    """Runs a module in a peer's venv, and gives the JSON that it prints."""
    options = {"env": os.environ | QUIET, "cwd": ROOT, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(python(venv), "-m", module, *arguments, **options)
    output, _ = await process.communicate()
    assert process.returncode == 0, f"{module} failed on {venv}"
    return json.loads(output)
