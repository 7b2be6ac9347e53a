"""Reads and writes recipes in the forms that people keep them in."""
