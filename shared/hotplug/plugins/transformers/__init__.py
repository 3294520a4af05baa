"""Transformers, which derive `view.*` events from a run's own."""
