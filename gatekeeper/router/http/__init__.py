"""Relays HTTP between clients and the engine. It decides nothing about admission."""
