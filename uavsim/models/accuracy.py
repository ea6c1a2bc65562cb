"""The accuracy of a request, and the codecs, exits and variants that a solver may choose for it.

`model` is a request's model. `alternative` is that model, or one of its exits or variants.
"""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from uavsim.errors import InputError
from uavsim.models.model_profile import DEFAULT_VALUE_BITS, ModelProfile

ACCURACY_TOLERANCE = 1e-9  # for rounding errors: 0.7 - 0.01 must satisfy min_accuracy = 0.69
type CodecUse = tuple[int, str]  # a cut of `alternative.layers`, and the codec of the tensors that are sent there


class Alternative(NamedTuple):
    """A network that can answer a request. With neither `exit` nor `variant`, it is the request's own model."""

    exit: str | None
    variant: str | None
    model: ModelProfile


def compute_accuracy(alternative: ModelProfile, codec_uses: Iterable[CodecUse] = ()) -> float | None:
    """Return the accuracy minus the loss of each distinct use of a codec, or None if one of these is unknown."""
    encodings = filter(None, (alternative.get_encoding(name, cut) for cut, name in set(codec_uses)))
    losses = [encoding.accuracy_loss for encoding in encodings]
    if alternative.accuracy is None or None in losses:
        return None
    return max(0.0, alternative.accuracy - math.fsum(filter(None, losses)))


def list_networks(models: Iterable[ModelProfile]) -> list[ModelProfile]:
    """Return `models`, followed by those of their variants that have other names."""
    networks = {model.name: model for model in models}
    variants = {variant.name: variant for model in networks.values() for variant in model.variants.values()}
    return [*networks.values(), *(variant for name, variant in variants.items() if name not in networks)]


def list_permitted_alternatives(model: ModelProfile) -> list[Alternative]:
    """Return `model` itself, followed by the exits and variants that are accurate enough for its request."""
    alternatives = [Alternative(name, None, profile) for name, profile in model.exits.items()]
    alternatives += [Alternative(None, name, profile) for name, profile in model.variants.items()]
    return [Alternative(None, None, model), *(item for item in alternatives if _is_permitted(model, item.model))]


def list_permitted_codecs(alternative: ModelProfile) -> list[str]:
    """Return all codecs if the request has a `min_accuracy`, and otherwise only the most accurate.

    That is the one with the least mean loss or, if a loss is unknown, the one with the least compression.
    """
    codecs = alternative.codecs
    if alternative.min_accuracy is not None:
        return list(codecs)
    losses = {name: codec.accuracy_loss for name, codec in codecs.items()}
    ranks = {name: _compute_mean(loss) for name, loss in losses.items() if loss is not None}
    if len(ranks) < len(codecs):
        ratios = {name: codec.ratio or (codec.width_bits or 0) / DEFAULT_VALUE_BITS for name, codec in codecs.items()}
        ranks = {name: -_compute_mean(ratio) for name, ratio in ratios.items()}
    return [name for name, rank in ranks.items() if rank == min(ranks.values())]


def compute_loss_budget(alternative: ModelProfile) -> float:
    """Return the maximum sum of the codecs' losses. If it is finite, a codec with an unknown loss exceeds it."""
    if not alternative.min_accuracy:
        return math.inf
    return (alternative.accuracy or 0.0) - alternative.min_accuracy + ACCURACY_TOLERANCE


def find_accuracy_violation(
    model: ModelProfile, alternative: ModelProfile, codec_uses: Iterable[CodecUse] = ()
) -> str | None:
    """Return the reason why a request for `model` may not be answered in this way, as a sentence, or None."""
    codec_uses = [(cut, name) for cut, name in codec_uses if alternative.get_encoding(name, cut)]
    if model.min_accuracy is not None:
        if _satisfies_minimum(accuracy := compute_accuracy(alternative, codec_uses), model.min_accuracy):
            return None
        accuracy_text = "unknown" if accuracy is None else f"{accuracy:.6g}"
        return f"its accuracy is {accuracy_text}, but requests.min_accuracy is {model.min_accuracy:g}."
    hint = "Set requests.min_accuracy to permit it; 0 permits any accuracy."
    if not _is_permitted(model, alternative):
        return f"{alternative.name} is not known to be as accurate as {model.name}. {hint}"
    if names := {name for _, name in codec_uses}.difference(list_permitted_codecs(alternative)):
        return f'the codec "{min(names)}" is not the most accurate codec of {alternative.name}. {hint}'
    return None


def check_min_accuracy(model: ModelProfile, min_accuracy: float | None) -> None:
    """Raise InputError if `model` is less accurate than `min_accuracy`, or lacks a figure to compare with it."""
    if not min_accuracy:
        return
    figures: dict[str, object] = {}
    for network in (model, *model.variants.values()):
        figures[f"{network.name}.accuracy"] = network.accuracy
        figures |= {f"{network.name}.exits.{item.name}.accuracy": item.accuracy for item in network.early_exits}
        for name, codec in network.codecs.items():
            figures[f"{network.name}.codecs.{name}.accuracy_loss"] = codec.accuracy_loss
    if keys := [f"models.{key}" for key, figure in figures.items() if figure is None]:
        raise InputError(f"requires {', '.join(keys)}. State the value, or run `uavsim profile --measure --samples`.")
    if not _satisfies_minimum(model.accuracy, min_accuracy):
        raise InputError(f"is {min_accuracy:g}, but the accuracy of {model.name} is {model.accuracy:g}. Decrease it.")


def _compute_mean(values: float | tuple[float, ...]) -> float:
    return fmean(values) if isinstance(values, tuple) else values


def _is_permitted(model: ModelProfile, alternative: ModelProfile) -> bool:
    min_accuracy = model.accuracy if model.min_accuracy is None else model.min_accuracy
    return alternative is model or (min_accuracy is not None and _satisfies_minimum(alternative.accuracy, min_accuracy))


def _satisfies_minimum(accuracy: float | None, min_accuracy: float) -> bool:
    return (accuracy or 0.0) >= min_accuracy - ACCURACY_TOLERANCE
