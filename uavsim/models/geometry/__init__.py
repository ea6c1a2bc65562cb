"""The shapes that a split within layers needs, and the cost of each tile or shard."""

from uavsim.models.geometry.layers import LayerGeometry
from uavsim.models.geometry.parts import Geometry, PartCosts, Region, StripTables, list_transfer_regions

__all__ = ["Geometry", "LayerGeometry", "PartCosts", "Region", "StripTables", "list_transfer_regions"]
