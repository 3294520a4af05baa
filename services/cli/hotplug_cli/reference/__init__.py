"""Generates the pages of `docs/reference` from the code's own types, docstrings and help texts."""
