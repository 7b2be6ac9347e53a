"""Runs lanes. Other packages use it through `service`."""
