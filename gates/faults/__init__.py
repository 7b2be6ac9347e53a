"""Protocol faults that count for nothing: waived ones, and the quirks of an engine's version."""
