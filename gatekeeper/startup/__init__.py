"""What a controller makes sure of in the state folder before it serves."""
