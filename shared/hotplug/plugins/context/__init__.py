"""Context adapters."""
