"""Looks after a lane, whatever job is running."""
