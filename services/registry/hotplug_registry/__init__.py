"""The registry service: validates changes and commits revisions."""
