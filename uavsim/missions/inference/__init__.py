"""Distributed inference: requests arrive, a solver places their layers, and results are sent to the ground station."""
