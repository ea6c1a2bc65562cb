"""The physical model as functions of time: mobility, radio links, routes and failures. It has no event loop."""

# The imports are lazy, so that `uavsim solve` can use the random streams without loading numba.
lazy from uavsim.world.links import LinkState
lazy from uavsim.world.world import World

__all__ = ["LinkState", "World"]
