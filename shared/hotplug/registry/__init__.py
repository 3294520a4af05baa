"""Manifests, their validation, and what a change does to a set of components."""
