"""The smallest change to a user's Compose and .env files that makes them say what serves."""
