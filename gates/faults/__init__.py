"""Compares a candidate's protocol faults with the baseline's, since every real lane has some."""
