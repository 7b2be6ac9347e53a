"""Runs a lane's engine as plain processes, which outlive the controller."""
