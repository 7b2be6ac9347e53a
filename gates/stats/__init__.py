"""Comparisons that allow for noise."""
