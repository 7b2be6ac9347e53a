"""Agent scenarios, and what the gates that play them share."""
