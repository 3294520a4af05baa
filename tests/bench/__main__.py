import sys
from importlib import import_module

import uvloop

BENCHMARKS = ["tool_run", "takeover", "apply", "graph_map", "providers", "events", "gateway", "growth"]

print("| Measure | Value | Goal | Met |\n|---|---|---|---|")
for name in sys.argv[1:] or BENCHMARKS:
    for row in uvloop.run(import_module(f"tests.bench.{name}").measure()):
        print(
            f"| {row.measure} | {row.value} | {row.goal} | { {True: 'yes', False: 'no', None: ''}[row.met] } |",
            flush=True,
        )
