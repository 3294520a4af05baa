"""Decides which run goes on when, and carries it. The same code serves a fleet and a single process."""
