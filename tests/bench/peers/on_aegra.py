"""The graph that Aegra serves. Aegra gives it a checkpointer on PostgreSQL."""

from tests.bench.peers.on_langgraph import plan

graph = plan().compile()
