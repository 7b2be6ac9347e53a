"""What is served, and the changes that a candidate makes to it."""
