"""A completion as vLLM's JSON in each of its APIs, streamed or whole."""
