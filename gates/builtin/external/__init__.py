"""The `external` gate."""
