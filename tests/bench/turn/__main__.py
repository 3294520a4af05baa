"""One pass on the library that is named first, against the model's URL. It prints the CPU time of a turn."""

import json
import sys
from importlib import import_module
from time import process_time

import uvloop

from tests.bench.turn.workload import cpu_ms_a_turn

library, url = sys.argv[1:]
turn = import_module(f"tests.bench.turn.on_{library}").turn_on(url)
print(json.dumps(uvloop.run(cpu_ms_a_turn(turn, lambda: {library: 1000 * process_time()}))))
