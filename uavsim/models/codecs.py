"""Codecs, which reduce the size of the tensors that are sent across a cut. Cut k is the input of layer k."""

from dataclasses import dataclass
from typing import NamedTuple


class Encoding(NamedTuple):
    """The effect of a codec at one cut. The work is per bit of the original tensors."""

    ratio: float  # encoded size / original size
    encoding_macs_per_bit: float
    decoding_macs_per_bit: float
    accuracy_loss: float | None  # None if it is unknown


@dataclass(frozen=True)
class Codec:
    """Uniform quantisation to `width_bits` per value, or compression to `ratio` times the size."""

    width_bits: int | None = None
    ratio: float | tuple[float, ...] | None = None  # at every cut, or by cut of the whole model
    encoding_macs_per_value: float = 0.0
    decoding_macs_per_value: float = 0.0
    accuracy_loss: float | tuple[float, ...] | None = None  # at any one cut, or by cut of the whole model
    cuts: frozenset[int] | None = None  # the cuts of the whole model at which it applies. None means all

    def compute_encoding(self, cut: int, value_bits: float) -> Encoding | None:
        """Return the effect at `cut` of the whole model, or None if the codec does not reduce the size there."""
        ratio = self.ratio[cut] if isinstance(self.ratio, tuple) else self.ratio or (self.width_bits or 0) / value_bits
        if ratio >= 1 or (self.cuts is not None and cut not in self.cuts):
            return None
        loss = self.accuracy_loss[cut] if isinstance(self.accuracy_loss, tuple) else self.accuracy_loss
        return Encoding(
            ratio, self.encoding_macs_per_value / value_bits, self.decoding_macs_per_value / value_bits, loss
        )
