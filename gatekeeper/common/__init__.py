"""What every process shares, the router too."""
