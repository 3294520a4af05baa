"""The `ctx` that users' tools and middleware are given, and what they can do with it."""
