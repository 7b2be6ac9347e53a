"""Jobs: what is stored, queued, ordered, cancelled and recovered."""
