"""Reads what an engine says about itself, in its log and its metrics."""
