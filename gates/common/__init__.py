"""Plumbing that knows nothing of models: errors, files, units, digests and shell syntax."""
