"""All that talks to Docker: lanes, sandboxes and harness containers."""
