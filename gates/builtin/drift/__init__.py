"""The `drift` gate."""
