"""A tool call: its step, and what events may say of it."""
