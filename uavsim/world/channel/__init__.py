"""The loss models of the link budget. Each is a function of `Paths`, and world/radio.py combines them."""

from uavsim.world.channel.paths import Paths

__all__ = ["Paths"]
