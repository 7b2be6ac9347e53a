"""One run's record, and what is kept of its candidate."""
