"""A graph as it is written: its nodes, and the check that their inputs can fit."""
