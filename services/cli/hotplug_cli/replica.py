"""`hotplug serve` for runtimes and publishers: a supervisor, which stays small by importing little."""

import asyncio
import json
import os
import sys

from hotplug.supervisor.supervisor import Supervisor


def serve(name: str, as_json: bool) -> None:
    if sys.stderr.isatty() and not os.environ.get("HOTPLUG_LOG_FORMAT"):
        os.environ["HOTPLUG_LOG_FORMAT"] = "text"  # A worker writes to a pipe, and cannot tell.
    # -P keeps the current folder off the path, and -u keeps a crash from losing the last output.
    failure = asyncio.run(Supervisor(name, ["-P", "-u", "-m", "hotplug_cli.worker", name]).run())
    if failure:
        print(f"Error ({failure.code}): {failure.message}", file=sys.stderr)
        if as_json:
            print(json.dumps({"error": {"code": failure.code, "message": failure.message, "problems": []}}))
        sys.exit(1)
