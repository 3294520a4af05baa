"""Real servers and real service processes, for tests and benchmarks."""

from tests.harness.fleet import Fleet
from tests.harness.processes import Process, eventually, free_port
from tests.harness.servers import Servers

__all__ = ["Fleet", "Process", "Servers", "eventually", "free_port"]
