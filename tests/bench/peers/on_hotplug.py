"""`AgentRuntime`, with its stores in memory."""

import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from hotplug import AgentRuntime, Manifest
from tests.bench.common import TOOL, sections, tool_run


@asynccontextmanager
async def runner():
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "tools.py").write_text(TOOL)
        manifest = Manifest(sections(), folder)
    async with await manifest.into_extensions() as extensions, AgentRuntime(extensions) as runtime:
        yield tool_run(runtime)
