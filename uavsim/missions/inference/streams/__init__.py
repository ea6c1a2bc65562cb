"""Request streams under a deployment solver, which assigns each host a range of layers for all requests."""
