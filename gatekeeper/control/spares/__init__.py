"""A lane's spares, where trials run while the lane stays open."""
