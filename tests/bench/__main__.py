import os
import subprocess
import sys
from importlib import import_module

import uvloop

from tests.bench.peers import QUIET

BENCHMARKS = [
    "tool_run",
    "plain_call",
    "realistic_turn",
    "scheduler",
    "postgres",
    "timers",
    "takeover",
    "apply",
    "workers",
    "graph_map",
    "providers",
    "gates",
    "plans",
    "traffic",
    "events",
    "gateway",
    "protocols",
    "growth",
    "retry",
    "canary",
    "backtest",
    "frameworks",
    "memory",
    "interfaces",
    "console",
]
MET = {True: "yes", False: "no", None: ""}

if sys.argv[1:2] == ["--here"]:
    for row in uvloop.run(import_module(f"tests.bench.{sys.argv[2]}").measure()):
        print(f"| {row.measure} | {row.value} | {row.goal} | {MET[row.met]} |", flush=True)
else:
    print("| Measure | Value | Goal | Met |\n|---|---|---|---|", flush=True)
    # graph_map runs LangGraph beside its client.
    env = os.environ | {name: value for name, value in QUIET.items() if name.startswith("LANG")}
    for name in sys.argv[1:] or BENCHMARKS:  # A process for each, or one's objects would slow the next one's collector.
        subprocess.run([sys.executable, "-m", "tests.bench", "--here", name], env=env, check=True)
