"""Fakes, a recorder and contract suites, for testing agents and stores."""
