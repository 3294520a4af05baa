"""The small process at the top of a runtime or publisher replica. It runs no user code, and starts the workers that do.

It stays small by importing neither pydantic nor a client of NATS or Redis. Its workers do all the talking to the fleet.
"""
