"""Local search for placements."""
