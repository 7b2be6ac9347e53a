"""Prepares a lane for the gates, and keeps the samples that outlast a run."""
