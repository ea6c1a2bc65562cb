"""Energy accounting and battery depletion in a running simulation."""
