import argparse
import sys
import tempfile
from pathlib import Path
from time import monotonic

import uvloop

from tests.chaos.checker import check
from tests.chaos.storm import storm

parser = argparse.ArgumentParser(prog="make chaos ARGS=…")
parser.add_argument("--runs", type=int, default=10_000)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--no-fence", action="store_true", help="take the fence out, and see the checker fail")
options = parser.parse_args()

folder, began = Path(tempfile.mkdtemp(prefix="hotplug-chaos-")), monotonic()
raging, (broken, seen) = uvloop.run(storm(folder, check, options.runs, options.seed, fence=not options.no_fence))
broken += raging.outages.broken_promises()
print(*broken[:50], sep="\n")
print(f"{len(raging.sent):,} runs and {raging.revision} revisions in {monotonic() - began:.0f} s: {dict(seen)}")
print(raging.outages.summary())
print(f"{raging.blows.total()} blows: {dict(sorted(raging.blows.items()))}")
print(f"{len(broken)} broken promises. The logs are in {folder}.")
sys.exit(bool(broken))
