"""An agent of the manifest: its loop, the tools that it offers, and what its model is shown."""
