"""Runs under random kills and freezes, and a checker that knows only what a caller can see."""
