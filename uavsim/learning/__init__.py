"""Torch networks, data sets and training code, independent of the simulator. This module does not import torch."""
