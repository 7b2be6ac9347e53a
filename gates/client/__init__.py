"""Sends requests to an engine, and assembles its replies."""
