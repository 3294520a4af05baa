"""What a thread keeps between its turns: its history, and its other state."""
