"""One module a gate, or a package where a gate has helpers of its own."""
