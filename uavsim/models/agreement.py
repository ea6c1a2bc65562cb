"""The operations of an accuracy measurement: quantisation, and the comparison of two outputs."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from uavsim.errors import InputError
from uavsim.models.timing import Array

type CodecFunction = Callable[[Array], tuple[Array, float]]  # a tensor -> the decoded tensor and the encoded bits
type Metric = Callable[[Sequence[Array], Sequence[Array]], float]  # outputs and reference outputs -> from 0 to 1


def quantise_uniformly(values: Array, width_bits: int) -> Array:
    """Round to the nearest of 2**width_bits levels, evenly spaced from the minimum to the maximum finite value."""
    finite_values = values[np.isfinite(values)].astype(np.float64)
    if not finite_values.size or not (step := np.ptp(finite_values) / (2.0**width_bits - 1)):
        return values
    minimum = finite_values.min()
    return np.asarray(minimum + step * np.round((values - minimum) / step), values.dtype)


def apply_codec_function(codec: CodecFunction, values: Array) -> tuple[Array, float]:
    """Return the validated result of a user's `codec`."""
    match codec(values):
        case (decoded, int() | float() | np.number() as bits) if (
            np.shape(decoded) == values.shape and 0 < bits < math.inf
        ):
            return np.asarray(decoded, values.dtype), float(bits)
    raise InputError(f"must return the decoded array, of shape {list(values.shape)}, and the encoded size in bits.")


def get_class_scores(outputs: Sequence[Array]) -> Array:
    """Return the scores of a classifier, which are its first output."""
    if (scores := outputs[0].squeeze()).ndim != 1:
        reason = f"has an output of shape {list(outputs[0].shape)}, which is not one score for each class."
        raise InputError(f"{reason} Give a `metric`: a function that compares two lists of outputs.")
    if np.isnan(scores).any():
        raise InputError("has an output of NaN. Check its weights, and the scale of the samples.")
    return scores


def compare_top_classes(outputs: Sequence[Array], reference_outputs: Sequence[Array]) -> float:
    scores, reference_scores = get_class_scores(outputs), get_class_scores(reference_outputs)
    if len(scores) != len(reference_scores):
        raise InputError(f"has {len(scores):,} classes, but the full network has {len(reference_scores):,}.")
    return float(scores.argmax() == reference_scores.argmax())
