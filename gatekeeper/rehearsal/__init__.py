"""Runs a recipe's own vLLM server with no GPU and no weights, to find what would fail a trial."""
