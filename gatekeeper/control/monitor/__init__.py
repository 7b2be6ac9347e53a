"""Looks after a lane between runs."""
