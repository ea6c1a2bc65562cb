"""Neural networks as sequences of layers with memory, compute and output costs."""

from uavsim.models.codecs import Codec
from uavsim.models.files import read_model_profile
from uavsim.models.model_profile import MAX_LAYER_COUNT, Exit, Layer, ModelProfile
from uavsim.models.zoo import BUILTIN_ARCHITECTURES, build_builtin_profile

__all__ = [
    "BUILTIN_ARCHITECTURES",
    "MAX_LAYER_COUNT",
    "Codec",
    "Exit",
    "Layer",
    "ModelProfile",
    "build_builtin_profile",
    "read_model_profile",
]
