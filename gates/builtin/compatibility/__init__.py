"""The `compatibility` gate, and the shapes of request that agents send on each API."""
