"""The `bfcl` gate."""
