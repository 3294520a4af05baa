"""The runtime service: takes invokes from the queue and runs them."""
