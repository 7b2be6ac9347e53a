"""What the controller does unasked: scheduled runs, and webhooks."""
