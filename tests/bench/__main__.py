import os
import sys
from importlib import import_module

import uvloop

from tests.bench.peers import QUIET

BENCHMARKS = ["tool_run", "takeover", "apply", "graph_map", "providers", "events", "gateway", "growth", "interfaces"]

# graph_map runs LangGraph in this process.
os.environ |= {name: value for name, value in QUIET.items() if name.startswith("LANG")}
print("| Measure | Value | Goal | Met |\n|---|---|---|---|")
for name in sys.argv[1:] or BENCHMARKS:
    for row in uvloop.run(import_module(f"tests.bench.{name}").measure()):
        print(
            f"| {row.measure} | {row.value} | {row.goal} | { {True: 'yes', False: 'no', None: ''}[row.met] } |",
            flush=True,
        )
