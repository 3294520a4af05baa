import json
import sys
from dataclasses import asdict
from importlib import import_module

import uvloop

from tests.bench.common import speed


async def main():
    async with import_module(f"tests.bench.peers.on_{sys.argv[1]}").runner() as run:
        print(json.dumps(asdict(await speed(run))))


uvloop.run(main())
