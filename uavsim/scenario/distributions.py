"""Keys whose value is a constant or a distribution, from which each request draws its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from uavsim.arrays import Floats
from uavsim.errors import InputError


@dataclass(frozen=True)
class SizeDistribution:
    """A uniform distribution from `low` to `high`, or an exponential one whose mean they both are."""

    low: float
    high: float
    is_exponential: bool = False

    @property
    def mean(self) -> float:
        return (self.low + self.high) / 2

    @property
    def is_constant(self) -> bool:
        return self.low == self.high and not self.is_exponential

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        if self.is_exponential:
            return -self.mean * np.log1p(-probabilities)
        return self.low + (self.high - self.low) * probabilities


def define_distribution(parse: Callable[[object], float], format_value: Callable[[float], object]) -> Any:
    """Return the validator and the serializer of a key that takes a value, a range or an exponential mean."""

    def validate(value: object) -> SizeDistribution:
        match value:
            case SizeDistribution():
                return value
            case {"exponential": mean, **others} if not others:
                return SizeDistribution(parse(mean), parse(mean), is_exponential=True)
            case [low, high]:
                if parse(low) > parse(high):
                    raise InputError(f"must be [minimum, maximum], not [{low}, {high}]. Swap the values.")
                return SizeDistribution(parse(low), parse(high))
            case dict() | list() | tuple():
                raise InputError(f"must be a value, [minimum, maximum] or {{ exponential = mean }}, not {value!r:.60}.")
        return SizeDistribution(parse(value), parse(value))

    def serialize(distribution: SizeDistribution) -> object:
        low, high = format_value(distribution.low), format_value(distribution.high)
        return {"exponential": low} if distribution.is_exponential else low if low == high else [low, high]

    return PlainValidator(validate), PlainSerializer(serialize, return_type=Any)
