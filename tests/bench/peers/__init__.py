"""The same workload on other libraries, each measured in a process of its own with its telemetry off."""

import asyncio
import json
import os
import sys
from importlib.util import find_spec

from tests.bench.common import Speed

QUIET = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
}
NEEDS = {"langgraph": "langgraph", "openai_agents": "agents", "hotplug": "hotplug"}


def installed():
    return [peer for peer, module in NEEDS.items() if find_spec(module)]


async def in_process(peer):
    """One pass."""
    command = (sys.executable, "-m", "tests.bench.peers", peer)
    process = await asyncio.create_subprocess_exec(*command, env=os.environ | QUIET, stdout=asyncio.subprocess.PIPE)
    output, _ = await process.communicate()
    assert process.returncode == 0, f"{peer} failed"
    return Speed(**json.loads(output))
