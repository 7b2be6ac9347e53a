"""Turns a submitted candidate into a recipe that can be tried, with no outage."""
