"""The one rule that compares a candidate's failures with the baseline's."""
