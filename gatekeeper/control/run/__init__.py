"""One run's request, context and record."""
