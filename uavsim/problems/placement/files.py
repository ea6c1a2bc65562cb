"""The JSON format of placement problems."""

from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from uavsim.arrays import Bools, Floats, as_read_only_array
from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.io.documents import read_json
from uavsim.models import ModelProfile
from uavsim.models.files import ClosedSchema, ModelProfileFile, NonNegativeFloat, NonNegativeInteger
from uavsim.problems.placement.costs import EnergyCostRates, Hardware, ResidentWeights
from uavsim.problems.placement.idle_swarm import IdleSwarm
from uavsim.problems.placement.problem import MatrixNetwork, PlacementProblem, Request

MAX_FILE_BYTES = 10**9
_LayerTime = Annotated[float, Field(strict=True, ge=0, le=1e7)]  # the limit on a run's duration


class _UavEntry(ClosedSchema):
    memory_bytes: NonNegativeFloat
    budget_macs: NonNegativeFloat
    macs_per_s: NonNegativeFloat
    ground_bps: NonNegativeFloat
    layer_times_s: dict[str, list[_LayerTime]] = Field(default_factory=dict)
    compute_w: NonNegativeFloat = 0
    send_w: NonNegativeFloat = 0
    receive_w: NonNegativeFloat = 0
    load_bps: Annotated[NonNegativeFloat, Field(ge=1e-9)] | None = None
    cached_layers: dict[str, list[NonNegativeInteger]] = Field(default_factory=dict)
    reserved_layers: dict[str, list[NonNegativeInteger]] = Field(default_factory=dict)


class _RequestEntry(ClosedSchema):
    model: str
    source: NonNegativeInteger
    destination: NonNegativeInteger | None = None
    first_layer: NonNegativeInteger = 0


class _PlacementFile(ClosedSchema):
    kind: Literal["placement"] = "placement"
    uavs: list[_UavEntry]
    rate_bps: list[list[NonNegativeFloat]]
    models: dict[str, ModelProfileFile]
    requests: list[_RequestEntry]
    unplaced_penalty_s: NonNegativeFloat
    energy_weight_s_per_j: Annotated[NonNegativeFloat, Field(le=1e6)] = 0
    weights: Literal["per_request", "resident"] = "per_request"

    def check_consistency(self) -> None:
        uav_count = len(self.uavs)
        if len(self.rate_bps) != uav_count or any(len(row) != uav_count for row in self.rate_bps):
            row_lengths = sorted({len(row) for row in self.rate_bps})
            reason = f"must have {uav_count} rows of {uav_count} rates, but has {len(self.rate_bps)} rows"
            raise InputError(f"{reason} with the lengths {row_lengths}.", "rate_bps")
        for index, uav in enumerate(self.uavs):
            if uav.macs_per_s < 1e-9 and uav.budget_macs:
                reason = f"is {uav.macs_per_s:g}, but must be at least 1e-9 because budget_macs is {uav.budget_macs:g}."
                raise InputError(reason, f"uavs.{index}.macs_per_s")
            for name, times_s in uav.layer_times_s.items():
                with add_error_context(f"uavs.{index}.layer_times_s.{name}"):
                    if len(times_s) != (layer_count := self._get_layer_count(name)):
                        raise InputError(f"has {len(times_s)} times for {layer_count} layers. Set one per layer.")
            for key in ("load_bps", "cached_layers", "reserved_layers"):
                if getattr(uav, key) and self.weights != "resident":
                    raise InputError('requires "weights": "resident". Add that field.', f"uavs.{index}.{key}")
            for key in ("cached_layers", "reserved_layers"):
                for name, layers in getattr(uav, key).items():
                    self._check_layer_index(name, max(layers, default=0), f"uavs.{index}.{key}.{name}")
        for index, request in enumerate(self.requests):
            if request.model not in self.models:
                reason = f'there is no model "{request.model}". {format_suggestion(request.model, self.models)}'
                raise InputError(reason, f"requests.{index}.model")
            self._check_layer_index(request.model, request.first_layer, f"requests.{index}.first_layer")
            for key, uav_index in (("source", request.source), ("destination", request.destination or 0)):
                if uav_index >= uav_count:
                    reason = f"there is no UAV {uav_index}. The UAV count is {uav_count}, and indices start at 0."
                    raise InputError(reason, f"requests.{index}.{key}")

    def _get_layer_count(self, model_name: str) -> int:
        if model_name not in self.models:
            raise InputError(f"is not a model. {format_suggestion(model_name, self.models)}")
        return len(self.models[model_name].layers)

    def _check_layer_index(self, model_name: str, layer: int, key: str) -> None:
        with add_error_context(key):
            if layer >= (layer_count := self._get_layer_count(model_name)):
                raise InputError(
                    f"there is no layer {layer}. The layer count is {layer_count}, and indices start at 0."
                )

    def to_problem(self) -> PlacementProblem:
        profiles, uav_count = {name: self._build_profile(name) for name in self.models}, len(self.uavs)
        rate_bps = np.array(self.rate_bps).reshape(uav_count, uav_count)
        network = MatrixNetwork.from_uav_rates(rate_bps, as_read_only_array([uav.ground_bps for uav in self.uavs]))
        weights, is_reserved = self._build_weights(profiles) if self.weights == "resident" else (None, None)
        slice_model = cache(ModelProfile.slice_layers)  # equal requests must have the same profile object
        return PlacementProblem(
            requests=tuple(
                Request(slice_model(profiles[request.model], request.first_layer), request.source, request.destination)
                for request in self.requests
            ),
            memory_bytes=as_read_only_array([uav.memory_bytes for uav in self.uavs]),
            budget=as_read_only_array([uav.budget_macs for uav in self.uavs]),
            num_uavs=uav_count,
            hardware=self._build_hardware(weights),
            network=network,
            situation=IdleSwarm.from_network(network, uav_count, len(self.requests)),
            unplaced_penalty_s=self.unplaced_penalty_s,
            is_reserved=is_reserved,
        )

    def _build_profile(self, model_name: str) -> ModelProfile:
        with add_error_context(f"models.{model_name}"):
            return self.models[model_name].to_profile(model_name)

    def _build_weights(self, profiles: dict[str, ModelProfile]) -> tuple[ResidentWeights, Bools]:
        """Return the weights with their load times, and whether each host has reserved each layer."""
        load_s_per_byte = np.array([8 / uav.load_bps if uav.load_bps else 0.0 for uav in self.uavs])
        weights = ResidentWeights.from_models(profiles.values(), load_s_per_byte)
        is_cached, is_reserved = np.zeros((2, len(self.uavs), len(weights.size_bytes)), np.bool_)
        for host, uav in enumerate(self.uavs):
            for mask, layers_by_model in ((is_cached, uav.cached_layers), (is_reserved, uav.reserved_layers)):
                for name, layers in layers_by_model.items():
                    mask[host, weights.offsets[name] :][layers] = True
        load_s = as_read_only_array(np.where((is_cached | is_reserved).T, 0.0, weights.load_s))
        return weights._replace(load_s=load_s), is_reserved

    def _build_hardware(self, weights: ResidentWeights | None) -> Hardware:
        measured_s: dict[str, Floats] = {}
        for host, uav in enumerate(self.uavs):
            for name, times_s in uav.layer_times_s.items():
                measured_s.setdefault(name, np.full((len(times_s), len(self.uavs)), np.nan))[:, host] = times_s
        power_w = np.transpose([(uav.compute_w, uav.send_w, uav.receive_w) for uav in self.uavs])
        cost_rates = as_read_only_array(self.energy_weight_s_per_j * power_w)
        macs_per_s = [uav.macs_per_s if uav.macs_per_s >= 1e-9 else 1.0 for uav in self.uavs]
        return Hardware(
            macs_per_s, 0.0, measured_s, EnergyCostRates(*cost_rates) if cost_rates.any() else None, weights
        )


def read_problem(path: str | PathLike[str]) -> PlacementProblem:
    """Read a placement problem file. docs/reference/problem-files.md specifies the format."""
    with add_error_context(file=Path(path)):
        document = read_json(Path(path), _PlacementFile, MAX_FILE_BYTES, "Use fewer UAVs.")
        document.check_consistency()
        return document.to_problem()
