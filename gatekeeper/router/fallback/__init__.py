"""Answers for the engine while it is away."""
