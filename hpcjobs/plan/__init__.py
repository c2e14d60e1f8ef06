"""Decide, without touching a file, which runs a request means and what waits on what."""
