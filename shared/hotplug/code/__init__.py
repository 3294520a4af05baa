"""Users' code: how it is packed, pinned, installed and imported."""
