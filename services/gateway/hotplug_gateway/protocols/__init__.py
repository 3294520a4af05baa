"""Other people's protocols, each a thin adapter over runs and their events."""
