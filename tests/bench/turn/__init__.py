"""The realistic turn, its model, and a version of it for each library. `realistic_turn.py` measures them."""
