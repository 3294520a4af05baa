"""Runs: durable steps, the agent loop and the graph executor."""
