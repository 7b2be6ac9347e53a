"""The REST API, the dashboard and /metrics."""
