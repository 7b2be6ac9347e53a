"""The `replay` gate."""
