"""Split inference: each sensor sends its code through the swarm to a server, or uses its early exit."""
