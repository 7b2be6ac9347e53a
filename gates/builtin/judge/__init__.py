"""The `judge` gate."""
