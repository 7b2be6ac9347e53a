"""Finds what is wrong with one reply."""
