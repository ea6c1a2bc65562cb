"""Calibration of a host: from measured prefill and decode times to the scenario keys that reproduce them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from uavsim.errors import InputError, add_error_context
from uavsim.io.documents import validate_document
from uavsim.models.transformers import HostSpeed, Transformer
from uavsim.models.transformers.calibration import TimedStep, fit_host_speed
from uavsim.scenario import units
from uavsim.scenario.transformers import TransformerConfig

MAX_TIME_COUNT = 100


@dataclass(frozen=True)
class Calibration:
    """A host's fitted `speed`, and the largest relative error of its predictions for the given times."""

    speed: HostSpeed
    max_relative_error: float

    @property
    def host_keys(self) -> dict[str, str]:
        """The keys to set in a scenario's `[[uavs]]` table."""
        return {
            "compute": f"{self.speed.macs_per_s / 1e9:.4g} GMAC/s",
            "memory_bandwidth": f"{self.speed.memory_bandwidth_bps / 8e9:.4g} GB/s",
            "block_overhead": f"{1e3 * self.speed.block_overhead_s:.4g} ms",
        }


def calibrate_host(
    settings: Mapping[str, Any],
    prefill: Mapping[int, float | str],
    decode: Mapping[int, float | str],
    max_bandwidth: str | None,
) -> Calibration:
    """Fit a host to the times of the model that `settings` define, by prompt length and by cached tokens."""
    model = validate_document(TransformerConfig, settings).load_transformer()
    with add_error_context("prefill"):
        steps = _parse_steps(model, prefill, is_decode=False)
    with add_error_context("decode"):
        steps += _parse_steps(model, decode, is_decode=True)
    with add_error_context("max_bandwidth"):
        speed = fit_host_speed(
            steps, math.inf if max_bandwidth is None else units.DATA_RATE.parse_positive(max_bandwidth)
        )
    return Calibration(speed, max(abs(step.compute_relative_error(speed)) for step in steps))


def _parse_steps(model: Transformer, times: Mapping[int, float | str], *, is_decode: bool) -> list[TimedStep]:
    if not isinstance(times, Mapping) or not 1 <= len(times) <= MAX_TIME_COUNT:
        raise InputError(f"must have 1 to {MAX_TIME_COUNT} times by length in tokens, such as 0.2 s for 128.")
    cost, steps = model.compute_range_cost(), []
    min_length, max_length = 1 - is_decode, model.max_context_tokens - is_decode
    for key, time in times.items():
        with add_error_context(f"{key!s:.60}"):
            if not (f"{key!s:.20}".isdecimal() and min_length <= (length := int(f"{key!s:.20}")) <= max_length):
                raise InputError(f"must be a length from {min_length} to {max_length:,} tokens for {model.name}.")
            load = model.build_step_load(1, length) if is_decode else model.build_step_load(length)
            steps.append(TimedStep(cost, load, units.TIME.parse_positive(time)))
    return steps
