"""Ids, messages, events, errors and specs: records with no I/O."""
