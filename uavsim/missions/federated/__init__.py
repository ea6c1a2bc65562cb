"""Federated learning, preceded by an exchange of samples between heterogeneous UAVs."""
