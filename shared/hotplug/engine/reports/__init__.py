"""Answers to the requests that list runs and threads, or add them up."""
