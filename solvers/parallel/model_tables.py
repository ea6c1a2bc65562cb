"""The conversion of a model's geometry and codecs to the search's tables."""

import math
from functools import lru_cache

import numpy as np

from uavsim.models import ModelProfile
from uavsim.models.accuracy import compute_loss_budget, list_permitted_codecs
from uavsim.models.geometry import Geometry

from .state import ModelTables

_NO_ENCODING = (1.0, 0.0, 0.0, 0.0)


@lru_cache(maxsize=256)
def get_model_tables(model: ModelProfile) -> ModelTables:
    zeros = [0] * len(model.layers)  # the tables of a model without geometry only forbid strips and shards
    strips = (model.geometry or Geometry([None] * len(zeros), zeros, zeros, model.cut_bits)).strip_tables
    cut_bits, macs = np.array(model.cut_bits, np.float64), np.array([[layer.macs] for layer in model.layers])
    # As in the evaluator, the parts of a layer without MACs share its time like its output.
    lower_fractions, upper_fractions = (
        np.where(macs > 0, strip_macs / np.maximum(macs, 1), strip_bits[1:] / np.maximum(cut_bits[1:, None], 1))
        for strip_macs, strip_bits in ((strips.lower_macs, strips.lower_bits), (strips.upper_macs, strips.upper_bits))
    )
    encodings = [
        [(name and model.get_encoding(name, cut)) or _NO_ENCODING for cut in range(len(cut_bits))]
        for name in list_codec_names(model)
    ]
    encoding_table = np.nan_to_num(np.array(encodings, np.float64), nan=math.inf)  # an unknown loss is None
    return ModelTables(strips, lower_fractions, upper_fractions, cut_bits, encoding_table, compute_loss_budget(model))


def list_codec_names(model: ModelProfile) -> list[str | None]:
    """Return the name of each codec index of the search."""
    return [None, *list_permitted_codecs(model)]
