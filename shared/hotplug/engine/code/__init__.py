"""An agent in code: its context, its calls and their replay."""
