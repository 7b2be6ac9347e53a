"""The steps of each kind of run."""
